run: {dir: sft, kind: sft}
model: {path: base}
data: {train: rows.jsonl, eval: rows.jsonl, chat_template: false}
eval: {every: 2}
sft: {batch_size: 2}
