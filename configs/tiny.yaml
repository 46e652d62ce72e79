# Needs no network: a two-layer model with random weights learns to answer each digit with the next one.
run:
  dir: ../runs/tiny
  steps: 150
model:
  path: builtin:tiny
data:
  train: builtin:successor
  eval: builtin:successor:eval
  chat_template: false
reward:
  kind: exact
rollout:
  prompts_per_step: 8
  samples_per_prompt: 8
  max_new_tokens: 1
policy:
  lr: 3.0e-4
eval:
  every: 50
