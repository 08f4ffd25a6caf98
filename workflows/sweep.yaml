# Steps repeated over lists. The results are named wave-exact, network-0.01 and so on.
version: 1
output: results/sweep
steps:
  table: {task: simulate, rows: 1000, columns: 8, planted: 4}
  wave:
    task: independence_test
    x: table.data:x4
    y: table.data:x5
    each:
      method: [exact, nystrom, random_fourier]
  network:
    task: screen
    x: table.data
    each:
      fdr: [0.01, 0.1]
