# One Slurm job for each worker. Run the driver here, or queue it too:
#   scalehsic run    workflow.yaml --cluster cluster/slurm.yaml
#   scalehsic submit workflow.yaml --cluster cluster/slurm.yaml
version: 1
kind: slurm
workers: 16
memory: 4GB
wait: 14400                   # seconds without any worker, after which the run fails
# workdir: /scratch/me        # every node must see it. Unset: inside the workflow's output
options:                      # passed to dask-jobqueue
  walltime: "02:00:00"
  # queue: preemptible
  # account: my-lab
  # interface: ib0
  # job_script_prologue: [module load python]
driver: [--time=12:00:00, --mem=4G, --cpus-per-task=1]      # passed to sbatch by `submit`
