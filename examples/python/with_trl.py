"""Teaches a model to add, briefly. with_trl.py and with_troupe.py differ only in an import and the last call."""

import sys
from typing import Any

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50
dataset = Dataset.from_list(
    [
        {"prompt": [{"role": "user", "content": f"What is {a} + {b}?"}], "answer": a + b}
        for a in range(20)
        for b in range(20)
    ]
)


def correct(completions: Any, answer: list[int], **kwargs: Any) -> list[float]:
    return [float(str(right) in chat[0]["content"]) for chat, right in zip(completions, answer, strict=True)]


def brief(completion_ids: list[list[int]], **kwargs: Any) -> list[float]:
    return [-len(ids) / 16 for ids in completion_ids]


GRPOTrainer(
    model=model,
    train_dataset=dataset,
    reward_funcs=[correct, brief],
    args=GRPOConfig(
        output_dir="runs/with-trl",
        max_steps=steps,
        reward_weights=[1.0, 0.1],
        per_device_train_batch_size=16,
        max_completion_length=16,
        learning_rate=1e-5,
        bf16=False,
    ),
).train()
