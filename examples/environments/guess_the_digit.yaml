# Needs no network: a two-layer model with random weights has four guesses at a secret digit.
run:
  dir: ../../runs/guess-the-digit
  steps: 150
model:
  path: builtin:tiny
data:
  train: builtin:successor # Any prompts would do: the environment chooses the secret.
  chat_template: false
environment:
  kind: command
  command: [python3, guess_the_digit.py]
  max_turns: 4
  max_turn_tokens: 1
  concurrency: 16
rollout:
  max_new_tokens: 8
policy:
  lr: 1.0e-3
