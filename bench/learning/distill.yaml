# What both methods share. bench/learning/distill.py gives the rest.
run: {steps: 100000} # The clock ends a run.
model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
reward: {kind: math, answer: last_number}
rollout: {max_new_tokens: 32, max_staleness: 0}
eval: {max_new_tokens: 96}
checkpoint: {every: 0, keep: 1, best: null}
