"""What TRL's trainers on stored rows share: settings for a CPU and for Troupe's gradient, and the reply."""

import itertools
import json
from typing import Any

from transformers import Trainer

from workers.trl_on_cpu import StepClock, cpu_settings


def common_settings(request: dict[str, Any], folder: str) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "max_length": None,
        "per_device_train_batch_size": request["micro_batch"],
        "gradient_accumulation_steps": request["batch"] // request["micro_batch"],
        "logging_steps": 1,
        **cpu_settings(request["precision"]),
    }


def train_and_reply(trainer: Trainer, lengths: list[int], batch: int) -> None:
    """`lengths` has the tokens of each row."""
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    reply = {
        "seconds": clock.seconds(),
        "tokens": [sum(step) for step in itertools.batched(lengths, batch, strict=True)],
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    }
    print(json.dumps(reply))
