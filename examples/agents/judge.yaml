# Needs `pip install openai`, and a judge at JUDGE_URL, such as `troupe serve configs/serve.yaml` on its usual port.
run:
  dir: ../../runs/judge
  steps: 50
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: builtin:difference
reward:
  kind: command
  command: [python3, judge.py]
rollout:
  max_new_tokens: 64
