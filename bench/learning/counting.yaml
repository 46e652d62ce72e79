# configs/tiny.yaml with responses of four tokens: each digit is answered with the four that follow it.
extends: ../../configs/tiny.yaml
reward:
  kind: command
  command: [python3, counting_reward.py]
  concurrency: 1
rollout:
  max_new_tokens: 4
  ignore_eos: true
