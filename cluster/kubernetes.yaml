# The cluster of kubernetes/cluster.yaml, as a pod in the same namespace sees it.
version: 1
kind: scheduler
address: tls://scalehsic-scheduler:8786
certificate: /tls/cluster.pem
memory: 4GB
wait: 1800
