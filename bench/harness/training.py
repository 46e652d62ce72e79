"""Whole training steps: sampling, reward, training, optimiser and weight sync."""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from harness.arithmetic import group_flops
from harness.process import BenchError, json_lines, run
from harness.setup import CORES, KEEP_FREED_MEMORY, PROGRAMS, ROOT, TROUPE, Setup, worker
from harness.trial import Figures, Trial, TrlTrial

TARGET_CHARACTERS = 20  # The length reward's target. Nearly every response is longer, so rewards differ in a group.


@dataclass(frozen=True)
class Step:
    model: str = "smollm2"
    prompts: int = 4
    samples: int = 8
    new_tokens: int = 128
    ignore_eos: bool = True
    prompt_tokens: int | None = None  # None leaves GSM8K's questions as they are.
    teacher: str | None = None  # With one, the step distils, and has no reward.


def timed[T](steps: list[T]) -> list[T]:
    """All but the first step, which warms up, unless it is the only one."""
    return steps[1:] or steps


def step_figures(seconds: list[float], tokens: list[int]) -> Figures:
    """The plain figures are those of the timed steps. They hold only for synchronous runs.

    An asynchronous run samples ahead in its first steps and only trains in its last, so that any window of steps
    could flatter it. Its figure is the whole run's, in which all the work and the warm-up count.
    """
    return {
        "step_s": statistics.mean(timed(seconds)),
        "tokens_per_s": sum(timed(tokens)) / sum(timed(seconds)),
        "whole_run_s": sum(seconds),
        "whole_run_tokens_per_s": sum(tokens) / sum(seconds),
        "step_tokens": statistics.mean(tokens),
    }


def groups_of(samples: list[Any], steps: list[int]) -> list[list[Any]]:
    groups = defaultdict(list)
    for sample in samples:
        if sample["step"] in steps:
            groups[sample["epoch"], sample["row"]].append(sample)
    return list(groups.values())


def trained_flops(config: dict[str, Any], groups: list[list[Any]]) -> float:
    """Troupe skips a response with zero advantage, so such a response adds no FLOPs here."""
    flops = 0.0
    for group in groups:
        lengths = [
            len(sample["response_ids"]) for sample in group if any(sample["advantages"]) or "teacher_logprobs" in sample
        ]
        if not lengths:
            raise BenchError("a group had no advantage, so Troupe skipped work that its peers do")
        flops += group_flops(config, len(group[0]["prompt_ids"]), lengths)
    return flops


@dataclass(frozen=True)
class TroupeTraining(Trial):
    step: Step
    overrides: tuple[str, ...] = ()
    staleness: int = 0
    steps: int | None = None  # None follows --steps.
    rows: int | None = None  # Rows in the data file. None gives as many as the run trains on.
    program: Path = field(default=TROUPE, repr=False)

    def run(self, setup: Setup) -> Figures:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            finished = run(self.command(self.write_config(setup, folder)))
            metrics = json_lines((folder / "run/metrics.jsonl").read_text())
            samples = json_lines((folder / "run/samples.jsonl").read_text())
        groups = groups_of(samples, [row["step"] for row in timed(metrics)])
        flops = trained_flops(json.loads((setup.model(self.step.model) / "config.json").read_text()), groups)
        seconds = [row["time/step"] for row in metrics]
        return step_figures(seconds, [row["tokens/trained"] for row in metrics]) | {
            "peak_gb": finished.peak_gb,
            "process_s": finished.seconds,
            "first_logprob_gap": metrics[0]["offpolicy/logprob_gap"],
            "gflops": flops / sum(timed(seconds)) / 1e9,
            "weight_sync_percent": 100 * sum(row["time/weight_sync"] for row in timed(metrics)) / sum(timed(seconds)),
        }

    def command(self, config: Path) -> list[str | Path]:
        return [self.program, "train", config, *self.overrides]

    def write_config(self, setup: Setup, folder: Path) -> Path:
        step, steps = self.step, self.steps or setup.steps + 1
        questions = setup.questions(self.rows or steps * step.prompts, step.prompt_tokens)
        (folder / "prompts.jsonl").write_text("".join(json.dumps({"prompt": text}) + "\n" for text in questions))
        config: dict[str, Any] = {
            "run": {"dir": "run", "steps": steps, "log_samples": "tokens", "threads": CORES, "dtype": setup.dtype},
            "model": {"path": str(setup.model(step.model))},
            "data": {"train": "prompts.jsonl", "shuffle": False},
            "reward": {"kind": "length", "target": TARGET_CHARACTERS},
            "rollout": {
                "prompts_per_step": step.prompts,
                "samples_per_prompt": step.samples,
                "max_new_tokens": setup.length(step.new_tokens),
                "ignore_eos": step.ignore_eos,
                "max_staleness": self.staleness,
            },
        }
        if step.teacher:
            config["run"]["kind"], config["teacher"] = "distill", {"path": str(setup.model(step.teacher))}
            del config["reward"]
        (folder / "config.yaml").write_text(json.dumps(config))
        return folder / "config.yaml"


@dataclass(frozen=True)
class PythonTraining(TroupeTraining):
    piece: str = "reward"  # Which of the step's pieces is a Python function.

    def command(self, config: Path) -> list[str | Path]:
        worker_file = ROOT / "bench/workers/train_from_python.py"
        return [
            "env",
            f"PYTHONPATH={ROOT / 'python'}",
            sys.executable,
            worker_file,
            config,
            self.piece,
            str(TARGET_CHARACTERS),
        ]


@dataclass(frozen=True)
class TrlTraining(TrlTrial):
    step: Step
    micro_batch: int
    cache: str

    def run(self, setup: Setup) -> Figures:
        return self.in_fastest_precision(setup, partial(self.train, setup, setup.steps + 1, KEEP_FREED_MEMORY))

    def train(self, setup: Setup, steps: int, variables: dict[str, str], precision: str) -> Figures:
        step, new_tokens = self.step, setup.length(self.step.new_tokens)
        request = asdict(step) | {
            "model": str(setup.model(step.model)),
            "teacher": step.teacher and str(setup.model(step.teacher)),
            "new_tokens": new_tokens,
            "questions": setup.questions(steps * step.prompts, step.prompt_tokens),
            "steps": steps,
            "micro_batch": self.micro_batch,
            "cache": self.cache,
            "precision": precision,
            "target": TARGET_CHARACTERS,
        }
        finished = worker("distill_trl" if step.teacher else "train_trl", request, variables=variables)
        reply = finished.reply()
        if step.ignore_eos and set(reply["tokens"]) != {step.prompts * step.samples * new_tokens}:
            raise BenchError(f"TRL's steps had {reply['tokens']} tokens, which is not the workload")
        return step_figures(reply["seconds"], reply["tokens"]) | {"peak_gb": finished.peak_gb}


class TrlMemory(TrlTraining):
    """What makes TRL fastest could raise its peak, so memory has a run of its own. Two steps reach the peak."""

    most_rounds = 1

    def run(self, setup: Setup) -> Figures:
        return self.in_fastest_precision(setup, partial(self.train, setup, 2, {}))


@dataclass(frozen=True)
class MatrixRate(Trial):
    def run(self, setup: Setup) -> Figures:
        return {"gflops": json.loads(run([PROGRAMS / "matrix_rate", setup.dtype]).output)["best_gflops"]}
