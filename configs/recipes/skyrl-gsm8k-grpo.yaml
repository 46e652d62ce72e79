# SkyRL's GRPO on GSM8K. Trainers and generators are colocated on the same 4 GPUs. See docs/recipes.md.
run:
  dir: ../../runs/skyrl-gsm8k-grpo
  steps: 140 # 20 epochs
model:
  path: Qwen/Qwen2.5-1.5B-Instruct
data:
  train: hf://datasets/openai/gsm8k/main/train-*.parquet
  eval: hf://datasets/openai/gsm8k/main/test-*.parquet
  prompt_template: |-
    {{ question }} Let's think step by step and output the final answer after "####".
  label_key: answer
reward:
  kind: math
  answer: strict
rollout:
  prompts_per_step: 1024
  samples_per_prompt: 5
  max_new_tokens: 1024
  max_staleness: 0
generator:
  workers: 4
  max_batch: 256
algorithm:
  advantage: grpo
  minibatches: 4
  correction: {kind: none}
  kl: {coef: 0.001}
policy:
  engine: sharded
  workers: 4
  offload: all
  lr: 1.0e-6
  weight_decay: 0.01
  micro_batch_tokens: 8192
checkpoint:
  every: 10
eval:
  every: 5
cluster:
  launcher: local
  pools:
    all: {devices: [0, 1, 2, 3]}
  place: {policy: all, generator: all}
