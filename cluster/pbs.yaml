# One PBS job for each worker.
version: 1
kind: pbs
workers: 16
memory: 4GB
wait: 14400                   # seconds without any worker, after which the run fails
options:                      # passed to dask-jobqueue
  walltime: "02:00:00"
  # queue: batch
