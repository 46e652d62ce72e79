"""Times TRL's DistillationTrainer with reverse KL, set up for a CPU."""

import json
import sys
import tempfile
from typing import Any

import torch
from datasets import Dataset
from trl import DistillationConfig, DistillationTrainer

from workers.train_trl import sampling_settings
from workers.trl_on_cpu import StepClock


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    clock, tokens = StepClock(), []

    class CountingTrainer(DistillationTrainer):  # type: ignore[misc]
        def _generate_and_score_completions(self, inputs: Any) -> Any:
            batch = super()._generate_and_score_completions(inputs)
            tokens.append(int(batch["completion_mask"].sum()))
            return batch

    # It samples one response to a row.
    questions = [question for question in request["questions"] for _ in range(request["samples"])]
    prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": question}]} for question in questions])
    with tempfile.TemporaryDirectory() as folder:
        settings = DistillationConfig(**sampling_settings(request, folder))
        settings.teacher_model_init_kwargs = settings.model_init_kwargs
        CountingTrainer(
            request["model"], teacher_model=request["teacher"], args=settings, train_dataset=prompts, callbacks=[clock]
        ).train()
    print(json.dumps({"seconds": clock.seconds(), "tokens": tokens}))


if __name__ == "__main__":
    main()
