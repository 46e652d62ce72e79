# Needs `pip install verifiers`.
run:
  dir: ../../runs/with-verifiers
  steps: 50
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: builtin:successor # Any prompts would do: the taskset has the tasks.
environment:
  kind: agent
  command: [python3, with_verifiers.py]
  options: {taskset: parity, harness: parity} # Modules that Python can import: here, parity.py.
rollout:
  max_new_tokens: 16
