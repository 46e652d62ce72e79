# Arctic's LoRA GRPO for Qwen3-8B on MATH: 4 GPUs train and 4 sample. See docs/recipes.md.
run:
  dir: ../../runs/arctic-lora-grpo
  steps: 187 # 12,000 problems
model:
  path: Qwen/Qwen3-8B
  lora: {rank: 32, alpha: 32}
data:
  train: hf://datasets/nlile/hendrycks-MATH-benchmark/data/train-*.parquet
  eval: hf://datasets/nlile/hendrycks-MATH-benchmark/data/test-*.parquet
  prompt_template: |-
    {{ problem }} Write your answer in \boxed{} format.
  label_key: solution
  bad_rows: skip
reward:
  - {kind: math}
  - {kind: regex, name: format, pattern: '\\boxed\{', weight: 0.1}
rollout:
  prompts_per_step: 64
  samples_per_prompt: 16
  max_new_tokens: 4096
  max_staleness: 0
  filter_uniform: true
generator:
  workers: 4
algorithm:
  advantage: dr_grpo
  correction: {kind: none}
policy:
  workers: 4
  lr: 2.0e-5
  betas: [0.9, 0.95]
  micro_batch_tokens: 10240
  recompute_activations: true
eval:
  every: 10
  temperature: 1.0
cluster:
  launcher: local
  pools:
    train: {devices: [0, 1, 2, 3]}
    sample: {devices: [4, 5, 6, 7]}
  place: {policy: train, generator: sample}
