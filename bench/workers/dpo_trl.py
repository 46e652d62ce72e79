"""Times TRL's DPOTrainer, set up for a CPU and for the same gradient as Troupe's."""

import json
import sys
import tempfile

import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from workers.stored_data_trl import common_settings, train_and_reply


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    with tempfile.TemporaryDirectory() as folder:
        settings = DPOConfig(**common_settings(request, folder))
        trainer = DPOTrainer(request["model"], args=settings, train_dataset=Dataset.from_list(request["pairs"]))
        lengths = [len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in trainer.train_dataset]
        train_and_reply(trainer, lengths, request["batch"])


if __name__ == "__main__":
    main()
