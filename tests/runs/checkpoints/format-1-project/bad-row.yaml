run: {dir: bad-row, steps: 2, tensorboard: false}
model: {path: base}
data: {train: bad-row.jsonl, chat_template: false}
reward: {kind: exact}
rollout: {prompts_per_step: 2, samples_per_prompt: 2, max_new_tokens: 2}
