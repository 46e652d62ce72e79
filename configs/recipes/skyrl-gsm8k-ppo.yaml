# SkyRL's PPO on GSM8K: its GRPO with a critic and no KL term, on the same 4 GPUs. See docs/recipes.md.
extends: skyrl-gsm8k-grpo.yaml
run:
  dir: ../../runs/skyrl-gsm8k-ppo
  steps: 146 # 20 epochs; this client keeps the short last batch of each epoch.
algorithm:
  advantage: gae
  correction: {kind: token} # SkyRL's PPO ratio is relative to the sampling probabilities.
  kl: {coef: 0}
critic:
  engine: sharded
  workers: 4
  offload: all
  lr: 5.0e-6
  weight_decay: 0.01
  value_clip: 0.2
  aggregation: sequence_mean
  micro_batch_tokens: 8192
cluster:
  place: {critic: all}
