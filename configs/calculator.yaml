# Needs no network: a two-layer model with random weights learns to use a calculator. Shown "5231-5225 ", it writes
# "=", reads the calculator's "6", and answers "6".
run:
  dir: ../runs/calculator
  steps: 100
model:
  path: builtin:tiny
data:
  train: builtin:difference
  eval: builtin:difference:eval
  chat_template: false
environment:
  kind: calculator
  options: {style: equals}
  max_turns: 2
reward:
  kind: exact # Scores the last turn.
rollout:
  prompts_per_step: 8
  samples_per_prompt: 32
  max_new_tokens: 3 # The call, the result and the answer.
policy:
  lr: 1.0e-3
eval:
  every: 50
