"""Trains with TRL's GRPOTrainer on labelled prompts, and scores the held-out ones outside the timed part."""

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOTrainer

from workers.train_trl import settings


class Grader:
    """`troupe grade`, so that both trainers have the very same reward."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def score(self, response: str, label: str) -> float:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps({"response": response, "label": label}), file=self.process.stdin, flush=True)
        return float(json.loads(self.process.stdout.readline())["correct"])


class Progress(TrainerCallback):  # type: ignore[misc]
    def __init__(self, request: dict[str, Any], grader: Grader) -> None:
        self.request, self.grader = request, grader
        self.accuracy: dict[int, float] = {}
        self.seconds: list[float] = []
        self.started = 0.0

    def mark(self, args: Any, state: Any, control: Any, model: Any, processing_class: Any, **_: object) -> None:
        if state.global_step > 0:
            self.seconds.append(time.perf_counter() - self.started)
        if state.global_step % self.request["evaluate_every"] == 0:
            self.accuracy[state.global_step] = self.evaluate(model, processing_class)
        self.started = time.perf_counter()

    on_train_begin = on_step_end = mark

    def evaluate(self, model: Any, tokenizer: Any) -> float:
        rows = self.request["held_out"]
        prompts = tokenizer([row["prompt"] for row in rows], return_tensors="pt", padding=True, padding_side="left")
        tokens = model.generate(**prompts, max_new_tokens=self.request["new_tokens"], do_sample=False, use_cache=True)
        responses = tokenizer.batch_decode(tokens[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True)
        return sum(self.grader.score(text, row["label"]) for text, row in zip(responses, rows, strict=True)) / len(rows)


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    grader = Grader(request["grader"])
    progress = Progress(request, grader)

    def reward(completions: list[str], label: list[str], **_: object) -> list[float]:
        return [grader.score(*pair) for pair in zip(completions, label, strict=True)]

    # The responses are so short that the whole batch makes the best micro-batch.
    step = {"micro_batch": request["prompts"] * request["samples"], "cache": "dynamic", "ignore_eos": False}
    with tempfile.TemporaryDirectory() as folder:
        usual = settings(request | step | {"steps": len(request["rows"]) // request["prompts"]}, folder)
        usual.learning_rate, usual.lr_scheduler_type, usual.seed = request["lr"], "linear", request["seed"]
        GRPOTrainer(
            model=request["model"],
            reward_funcs=reward,
            args=usual,
            train_dataset=Dataset.from_list(request["rows"]),
            callbacks=[progress],
        ).train()
    print(json.dumps({"accuracy": progress.accuracy, "seconds": progress.seconds}))


if __name__ == "__main__":
    main()
