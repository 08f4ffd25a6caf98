# One SGE job for each worker.
version: 1
kind: sge
workers: 16
memory: 4GB
wait: 14400                   # seconds without any worker, after which the run fails
options:                      # passed to dask-jobqueue
  walltime: "02:00:00"
  # queue: batch
  resource_spec: m_mem_free=4G   # SGE sites differ in what they call memory
