# One LSF job for each worker.
version: 1
kind: lsf
workers: 16
memory: 4GB
wait: 14400                   # seconds without any worker, after which the run fails
options:                      # passed to dask-jobqueue
  walltime: "02:00"
  # queue: batch
  lsf_units: mb
  use_stdin: true
