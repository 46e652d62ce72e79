"""What TRL's trainers on stored rows share: settings for a CPU and for Troupe's gradient, and the reply."""

import itertools
import json
from typing import Any

from transformers import Trainer

from workers.precision import trl_precision
from workers.train_trl import StepClock


def common_settings(request: dict[str, Any], folder: str) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "max_length": None,
        "per_device_train_batch_size": request["micro_batch"],
        "gradient_accumulation_steps": request["batch"] // request["micro_batch"],
        "lr_scheduler_type": "constant",
        # TRL's defaults suit a GPU. Here they would recompute every layer.
        "use_cpu": True,
        **trl_precision(request["precision"]),
        "activation_checkpointing": False,
        "optim": "adamw_torch_fused",
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 1,
        "disable_tqdm": True,
    }


def train_and_reply(trainer: Trainer, lengths: list[int], batch: int) -> None:
    """`lengths` has the tokens of each row."""
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    reply = {
        "seconds": [end - start for start, end in itertools.pairwise(clock.marks)],
        "tokens": [sum(step) for step in itertools.batched(lengths, batch, strict=True)],
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    }
    print(json.dumps(reply))
