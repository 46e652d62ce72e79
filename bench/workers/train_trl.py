"""Times TRL's GRPOTrainer, set up for a CPU and for the same gradient as Troupe's defaults."""

import json
import sys
import tempfile
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from workers.trl_on_cpu import StepClock, cpu_settings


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
        "max_grad_norm": 1.0,
        "cache_implementation": request["cache"],
        "logging_strategy": "no",
        **cpu_settings(request["precision"]),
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
    print(json.dumps({"seconds": clock.seconds(), "tokens": tokens}))


if __name__ == "__main__":
    main()
