# The quickstart with LoRA: an adapter trains, and the model's own weights stay as they are.
extends: quickstart.yaml
run:
  dir: ../runs/lora
model:
  lora: {rank: 16}
policy:
  lr: 1.5e-4
