# Needs `pip install openai-agents`, and a model whose chat template has tools.
run:
  dir: ../../runs/with-tools
  steps: 50
model:
  path: Qwen/Qwen2.5-0.5B-Instruct
data:
  train: builtin:difference
environment:
  kind: agent
  command: [python3, with_tools.py]
rollout:
  max_new_tokens: 256
