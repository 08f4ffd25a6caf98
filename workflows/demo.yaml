# Makes a table in which one column, z, drives all the others, and six pairs are also related.
# A screen finds nearly every pair dependent. Given z it finds the six, and so does the search for
# direct links, without being told of z.
version: 1
output: results/demo
steps:
  table: {task: simulate, rows: 2000, columns: 13, planted: 6, noise: 0.5, confounding: 0.7}
  everything: {task: screen, x: table.data}
  links: {task: direct_links, x: table.data}
  given-z: {task: screen, x: table.data, given: z, fdr: 0.001}
