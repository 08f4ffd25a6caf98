# Makes a table with planted relations, finds them, and measures one of them.
# To use your own file, replace the first step with an input:
#
#   inputs:
#     table: {path: measurements.csv}
version: 1
seed: 0
output: results
runtime: {workers: 2, memory: 1GB}
steps:
  table: {task: simulate, rows: 2000, columns: 1000, planted: 12}
  network: {task: screen, x: table.data, fdr: 0.01}
  curve: {task: independence_test, x: "table.data:x2", y: "table.data:x3"}
