# A Dask scheduler that is already running. Its workers need this version of scalehsic.
version: 1
kind: scheduler
address: tls://scheduler.example.org:8786
certificate: cluster.pem      # from `scalehsic certificate`; relative to this file
memory: 4GB                   # for each worker thread
wait: 600                     # seconds without any worker, after which the run fails
# workdir: /shared/scratch    # every worker must see it. Unset: inside the workflow's output
