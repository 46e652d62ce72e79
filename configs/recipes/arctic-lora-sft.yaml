# Arctic's supervised LoRA fine-tuning of Qwen3-8B on 8 GPUs. See docs/recipes.md.
run:
  dir: ../../runs/arctic-lora-sft
  kind: sft
model:
  path: Qwen/Qwen3-8B
  lora: {rank: 32, alpha: 32}
data:
  train: hf://datasets/HuggingFaceH4/no_robots/data/train-*.parquet
  bad_rows: skip
sft:
  batch_size: 8
  epochs: 1
  max_tokens: 2048
policy:
  workers: 8
  lr: 2.0e-5
  schedule: linear
  grad_clip: 0
checkpoint:
  every: 100
cluster:
  launcher: local
  pools:
    train: {devices: [0, 1, 2, 3, 4, 5, 6, 7]}
  place: {policy: train}
