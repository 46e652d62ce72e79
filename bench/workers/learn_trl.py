"""Repeats a run of Troupe's in TRL's GRPOTrainer, until it reaches an accuracy or has had its time.

The settings, the reward's script and the evaluation are those of the run. Evaluation is not timed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import yaml
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOTrainer

from workers.train_trl import settings

MICRO_BATCH = 16


class Reward:
    """A command reward, called by its protocol."""

    def __init__(self, section: dict[str, Any], python_path: str) -> None:
        self.process = subprocess.Popen(
            section["command"],
            cwd=section["folder"],
            env=os.environ | {"PYTHONPATH": python_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.score("", "")  # Its start-up is not timed.

    def score(self, response: str, label: str) -> float:
        assert self.process.stdin
        assert self.process.stdout
        request: dict[str, Any] = {"prompt": "", "messages": [], "label": label, "columns": {}, "responses": [response]}
        request |= {"finish": ["stop"], "prompt_ids": [], "response_ids": [[]], "step": 1, "evaluation": False}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = next(line for line in self.process.stdout if line.startswith("{"))
        return float(json.loads(reply)["scores"][0]["reward"])


class Progress(TrainerCallback):  # type: ignore[misc]
    def __init__(self, request: dict[str, Any], evaluate_every: int) -> None:
        self.request, self.evaluate_every = request, evaluate_every
        self.accuracy: dict[int, float] = {}
        self.seconds: list[float] = []
        self.started = 0.0

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, processing_class: Any, **_: object) -> None:
        self.seconds.append(time.perf_counter() - self.started)
        is_late = sum(self.seconds) > self.request["most_seconds"]
        if is_late or state.global_step % self.evaluate_every == 0:
            self.accuracy[state.global_step] = accuracy = self.evaluate(model, processing_class, Path(args.output_dir))
            control.should_training_stop |= is_late or accuracy >= self.request["target"]
        self.started = time.perf_counter()

    def evaluate(self, model: Any, tokenizer: Any, folder: Path) -> float:
        for part in (model, tokenizer):
            part.save_pretrained(folder / "model")
        overrides = [f"model.path={folder / 'model'}", f"run.dir={folder / 'evals'}"]
        command = [self.request["troupe"], "eval", self.request["config"], *overrides]
        return 100 * float(json.loads(subprocess.check_output(command))["eval/accuracy"])


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    config = yaml.safe_load(Path(request["config"]).read_text())
    rollout, script = config["rollout"], Reward(config["reward"], request["reward_path"])
    progress = Progress(request, config["eval"]["every"])

    def reward(completions: list[str], label: list[str], **_: object) -> list[float]:
        return [script.score(*pair) for pair in zip(completions, label, strict=True)]

    step = {
        "prompts": rollout["prompts_per_step"],
        "samples": rollout["samples_per_prompt"],
        "new_tokens": rollout["max_new_tokens"],
        "steps": config["run"]["steps"],
        "micro_batch": MICRO_BATCH,
        "cache": "dynamic",
        "ignore_eos": False,
    }
    with tempfile.TemporaryDirectory() as folder:
        usual = settings(request | step, folder)
        usual.learning_rate, usual.temperature = config["policy"]["lr"], rollout["temperature"]
        usual.seed = config["run"]["seed"]
        GRPOTrainer(
            model=config["model"]["path"].partition("@")[0],
            reward_funcs=reward,
            args=usual,
            train_dataset=Dataset.from_list(request["rows"]),
            callbacks=[progress],
        ).train()
    print(json.dumps({"accuracy": progress.accuracy, "seconds": progress.seconds}))


if __name__ == "__main__":
    main()
