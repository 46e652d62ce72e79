# Supervised fine-tuning on the quickstart's task: the model is shown the right answers, instead of finding them.
run:
  dir: ../runs/sft
  kind: sft
  steps: 20 # Without it, the run lasts sft.epochs.
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: builtin:largest
  eval: builtin:largest:eval
  completion_key: label
  chat_template: false
sft:
  batch_size: 16
policy:
  lr: 5.0e-5
  schedule: linear
eval:
  every: 0
