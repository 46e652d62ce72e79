# GRPO with an adapter for Qwen3.5-4B on GSM8K, in one process on one GPU. See docs/recipes.md.
run:
  dir: ../../runs/qwen3.5-4b-lora-grpo
  steps: 200
model:
  path: Qwen/Qwen3.5-4B
  lora: {rank: 32, alpha: 32}
data:
  train: hf://datasets/openai/gsm8k/main/train-*.parquet
  eval: hf://datasets/openai/gsm8k/main/test-*.parquet
  prompt_template: |-
    {{ question }} Write your answer in \boxed{} format.
  label_key: answer
  chat_template_kwargs: {enable_thinking: false}
reward:
  kind: math
rollout:
  prompts_per_step: 32
  samples_per_prompt: 8
  max_new_tokens: 2048
  max_staleness: 1
generator:
  max_batch: 128
policy:
  lr: 2.0e-5
  micro_batch_tokens: 8192
  recompute_activations: true
