# Needs `pip install openai-agents`, and a model whose chat template has tools.
run:
  dir: ../../runs/with-tools
  steps: 50
model:
  path: ibm-granite/granite-4.0-350m
data:
  train: builtin:difference # Easy for this model; `bench/learn agent` trains it on harder sums.
environment:
  kind: agent
  command: [python3, with_tools.py]
rollout:
  max_new_tokens: 256
policy:
  lr: 3.0e-7 # This model is sensitive: two steps at ten times the rate ruin it.
