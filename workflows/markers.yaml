# Chooses the columns that x0 depends on, and screens them against another column.
# A test of markers.data against x0, which chose them, would be refused.
version: 1
output: results/markers
steps:
  table: {task: simulate, rows: 500, columns: 12, planted: 3}
  markers:
    task: select_features
    x: table.data:x1,x2,x4,x6,x7,x8,x9
    y: table.data:x0
    k: 3
  check:
    task: independence_test
    x: markers.data
    y: table.data:x11
