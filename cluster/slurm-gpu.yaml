# One Slurm job, with one GPU, for each worker. Needs the gpu extra.
version: 1
kind: slurm
workers: 4
memory: 16GB
device: gpu
wait: 14400
options:
  walltime: "02:00:00"
  # queue: gpu
  job_extra_directives: ["--gres=gpu:1"]
driver: [--time=12:00:00, --mem=16G, --cpus-per-task=1]
