# Teaches a pretrained model to finish sentences such as "The largest of 41, 87, 23 is ".
# It answers with a number from the start, so what it has to learn is the right one.
run:
  dir: ../runs/quickstart
  steps: 50
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: builtin:largest
  eval: builtin:largest:eval
  chat_template: false
reward:
  kind: math
  answer: last_number
rollout:
  prompts_per_step: 8
  samples_per_prompt: 8
  max_new_tokens: 3 # Two digits, and a token to show that the number has ended.
policy:
  lr: 1.0e-5
  schedule: linear
eval:
  every: 25
