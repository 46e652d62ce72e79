# The tiny task with a process for each worker, all on this machine.
# For several hosts, set `launcher: ssh` and give each pool its hosts, as in `train: {hosts: [n1], devices: [0, 1]}`.
extends: tiny.yaml
run:
  dir: ../runs/cluster
  device: cpu # With cuda, the pools' devices are the numbers of four GPUs.
policy:
  workers: 2
generator:
  workers: 2
cluster:
  launcher: local
  pools:
    train: {devices: [0, 1]}
    sample: {devices: [2, 3]}
  place: {policy: train, generator: sample}
  colocate: [[reward, broadcaster]]
