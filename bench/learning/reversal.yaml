# bench/learning/reversal.py gives the data, the seed and the compute type.
run: {steps: 60, deterministic: true}
model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
reward: {kind: command, command: [../../.deps/gym/bin/python, reversal_reward.py], concurrency: 1}
rollout: {prompts_per_step: 8, samples_per_prompt: 8, max_new_tokens: 14, temperature: 0.8, max_staleness: 0}
policy: {lr: 2.0e-5}
eval: {every: 5, max_new_tokens: 48} # The model has room for a preamble.
checkpoint: {every: 0, best: null}
