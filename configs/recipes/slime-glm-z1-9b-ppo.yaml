# slime's PPO for GLM-Z1-9B on 8 GPUs: 4 for the policy, 2 for the critic and 2 for one generator. See docs/recipes.md.
run:
  dir: ../../runs/slime-glm-z1-9b-ppo
  steps: 3000
model:
  path: zai-org/GLM-Z1-9B-0414
data:
  train: hf://datasets/zhuzilin/dapo-math-17k/dapo-math-17k.jsonl
reward:
  kind: math
rollout:
  prompts_per_step: 16
  samples_per_prompt: 8
  max_new_tokens: 8192
  temperature: 0.8
  max_staleness: 1 # Partial rollouts: an unfinished response goes on under the next weights.
  kv_on_update: recompute
generator:
  tensor_parallel: 2
  max_batch: 128
algorithm:
  advantage: gae
  whiten: false
  aggregation: sequence_mean
  clip_low: 0.2 # With one update a step the clip bounds never act, in slime or here, and Troupe warns of it.
  clip_high: 0.28
  correction: {kind: token, cap: 2.0}
policy: &trainer
  engine: sharded
  workers: 4
  tensor_parallel: 2
  offload: optimizer
  lr: 1.0e-6
  betas: [0.9, 0.98]
  weight_decay: 0.1
  micro_batch_tokens: 4608
  recompute_activations: true
critic:
  <<: *trainer
  engine: replicated
  workers: 2
  value_clip: 0.2
  # slime's value loss is twice Troupe's, so halving these gives the same updates.
  grad_clip: 0.5
  eps: 5.0e-9
checkpoint:
  every: 20
cluster:
  launcher: local
  pools:
    train: {devices: [0, 1, 2, 3]}
    value: {devices: [4, 5]}
    sample: {devices: [6, 7]}
  place: {policy: train, critic: value, generator: sample}
