run: {dir: ppo-lora}
model: {path: base, lora: {rank: 2}}
data: {train: rows.jsonl, eval: rows.jsonl, chat_template: false}
eval: {every: 2}
reward: {kind: command, command: python3 reward.py}
rollout: {prompts_per_step: 2, samples_per_prompt: 2, max_new_tokens: 4}
algorithm: {advantage: gae}
