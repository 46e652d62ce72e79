# The quickstart as PPO. The critic starts from the pretrained model too, with a new value head.
extends: quickstart.yaml
run:
  dir: ../runs/ppo
algorithm:
  advantage: gae
critic:
  lr: 3.0e-5
