# GRPO with routing replay for Qwen3-30B-A3B on dapo-math-17k. 8 GPUs train and sample in turn. See docs/recipes.md.
run:
  dir: ../../runs/qwen3-30b-a3b-grpo
  steps: 500
model:
  path: Qwen/Qwen3-30B-A3B
data:
  train: hf://datasets/zhuzilin/dapo-math-17k/dapo-math-17k.jsonl
reward:
  kind: math
rollout:
  prompts_per_step: 32
  samples_per_prompt: 8
  max_new_tokens: 8192
  max_staleness: 0
generator:
  workers: 2
  tensor_parallel: 4
  max_batch: 128
policy:
  engine: sharded
  workers: 8
  tensor_parallel: 4 # Each rank of a group has a quarter of the experts.
  offload: all
  lr: 1.0e-6
  betas: [0.9, 0.98]
  weight_decay: 0.1
  micro_batch_tokens: 10240
  recompute_activations: true
cluster:
  launcher: local
  pools:
    all: {devices: [0, 1, 2, 3, 4, 5, 6, 7]}
  place: {policy: all, generator: all}
