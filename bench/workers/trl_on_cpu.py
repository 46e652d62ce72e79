"""What every timing of TRL shares: its fastest settings for a CPU, and the clock."""

import itertools
import time
from typing import Any

from transformers import TrainerCallback


def cpu_settings(precision: str) -> dict[str, Any]:
    """`autocast` is TRL's default: fp32 weights, with products in bf16. With `bf16` the weights are bf16 too."""
    dtype = {"fp32": "float32", "autocast": "float32", "bf16": "bfloat16"}[precision]
    return {
        "use_cpu": True,
        "bf16": precision == "autocast",
        "model_init_kwargs": {"dtype": dtype, "attn_implementation": "sdpa"},
        "activation_checkpointing": False,  # TRL's default suits a GPU, and would recompute every layer.
        "optim": "adamw_torch_fused",
        "lr_scheduler_type": "constant",
        "report_to": "none",
        "save_strategy": "no",
        "disable_tqdm": True,
    }


class StepClock(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.marks: list[float] = []

    def mark(self, *_: object, **__: object) -> None:
        self.marks.append(time.perf_counter())

    def seconds(self) -> list[float]:
        return [end - start for start, end in itertools.pairwise(self.marks)]

    on_train_begin = on_step_end = mark
