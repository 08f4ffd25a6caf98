# Worker processes on this machine. They listen on loopback only.
version: 1
kind: local
workers: 2
memory: 2GB
