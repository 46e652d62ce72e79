"""Times TRL's DPOTrainer, set up for a CPU and for the same gradient as Troupe's."""

import itertools
import json
import sys
import tempfile

import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from workers.precision import trl_precision
from workers.train_trl import StepClock


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    clock = StepClock()
    with tempfile.TemporaryDirectory() as folder:
        settings = DPOConfig(
            output_dir=folder,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            max_length=None,
            per_device_train_batch_size=request["micro_batch"],
            gradient_accumulation_steps=request["batch"] // request["micro_batch"],
            lr_scheduler_type="constant",
            use_cpu=True,
            **trl_precision(request["precision"]),
            activation_checkpointing=False,
            save_strategy="no",
            logging_steps=1,
            disable_tqdm=True,
        )
        data = Dataset.from_list(request["pairs"])
        trainer = DPOTrainer(request["model"], args=settings, train_dataset=data, callbacks=[clock])
        trainer.train()
    lengths = [len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in trainer.train_dataset]
    reply = {
        "seconds": [end - start for start, end in itertools.pairwise(clock.marks)],
        "tokens": [sum(batch) for batch in itertools.batched(lengths, request["batch"], strict=True)],
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    }
    print(json.dumps(reply))


if __name__ == "__main__":
    main()
