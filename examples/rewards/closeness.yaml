# The tiny task, with partial credit from a Python function. Needs python3, and no network.
extends: ../../configs/tiny.yaml
run:
  dir: ../../runs/closeness
reward:
  kind:
    - exact
    - {kind: command, name: closeness, weight: 0.5, command: python3 closeness.py}
