# The run that left this checkpoint. With no KL penalty, the checkpoint can stand in for the model that it started from.
run: {dir: ., log_samples: tokens}
model: {path: checkpoints/step-000016}
data: {train: rows.jsonl, chat_template: false}
reward: {kind: length, target: 50}
rollout: {prompts_per_step: 2, samples_per_prompt: 3, max_new_tokens: 56, ignore_eos: true}
generator: {max_batch: 2}
algorithm: {advantage: gae}
policy: {lr: 1.0e-3}
critic: {lr: 1.0e-3}
