"""Times TRL's GRPOTrainer, set up for a CPU and for the same gradient as Troupe's defaults."""

import itertools
import json
import sys
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from workers.precision import trl_precision


class StepClock(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.marks: list[float] = []

    def mark(self, *_: object, **__: object) -> None:
        self.marks.append(time.perf_counter())

    on_train_begin = on_step_end = mark


def sampling_settings(request: dict[str, Any], folder: str) -> dict[str, Any]:
    """What TRL's trainers that sample share."""
    batch = request["prompts"] * request["samples"]
    if batch % request["micro_batch"]:
        sys.exit(f"--trl-micro-batch must divide the batch of {batch}")
    return {
        "output_dir": folder,
        "max_steps": request["steps"],
        "max_completion_length": request["new_tokens"],
        "generation_kwargs": {"min_new_tokens": request["new_tokens"]} if request["ignore_eos"] else None,
        "shuffle_dataset": False,
        "per_device_train_batch_size": request["micro_batch"],
        "gradient_accumulation_steps": batch // request["micro_batch"],
        "learning_rate": 1e-6,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 1.0,
        # TRL's defaults suit a GPU. Here they would recompute every layer.
        "use_cpu": True,
        **trl_precision(request["precision"]),
        "activation_checkpointing": False,
        "optim": "adamw_torch_fused",
        "cache_implementation": request["cache"],
        "report_to": "none",
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
    }


def settings(request: dict[str, Any], folder: str) -> GRPOConfig:
    # The same arithmetic: one update a step, the mean over all its tokens, and no reference model.
    grpo = {"num_generations": request["samples"], "loss_type": "dapo", "scale_rewards": "group", "beta": 0.0}
    return GRPOConfig(**sampling_settings(request, folder), **grpo)


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    clock, tokens = StepClock(), []

    def length_reward(completions: list[Any], completion_ids: list[list[int]], **_: object) -> list[float]:
        tokens.append(sum(map(len, completion_ids)))
        return [-abs(len(reply["content"]) - request["target"]) / request["target"] for (reply,) in completions]

    prompts = [{"prompt": [{"role": "user", "content": question}]} for question in request["questions"]]
    with tempfile.TemporaryDirectory() as folder:
        GRPOTrainer(
            model=request["model"],
            reward_funcs=length_reward,
            args=settings(request, folder),
            train_dataset=Dataset.from_list(prompts),
            callbacks=[clock],
        ).train()
    print(json.dumps({"seconds": [end - start for start, end in itertools.pairwise(clock.marks)], "tokens": tokens}))


if __name__ == "__main__":
    main()
