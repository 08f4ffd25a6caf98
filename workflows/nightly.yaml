# For a scheduler: each day's results get a folder of their own. Point it at your data with
#   scalehsic run workflows/nightly.yaml --set sensors.path=s3://bucket/sensors.zarr
version: 1
output: results/nightly/{date}
runtime: {memory: 2GB}
inputs:
  sensors: {path: sensors.csv}
steps:
  overview: {task: inspect, x: sensors}
  network: {task: screen, x: sensors, fdr: 0.01, keep: pairs}
