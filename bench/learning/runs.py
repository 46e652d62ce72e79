"""Runs that are kept on disk, so that an experiment can be stopped and resumed."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import json_lines, run, say
from harness.setup import HAS_BF16, TROUPE

type Metrics = list[dict[str, Any]]
type Table = list[list[str]]

FASTEST_TYPE = "run.dtype=bf16" if HAS_BF16 else "run.dtype=fp32"


@dataclass(frozen=True)
class Experiment:
    folder: Path
    plot: Path

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            say(f"{self.folder.name}: {name}")
            path.with_suffix(".part").write_text(json.dumps(compute()))
            path.with_suffix(".part").rename(path)
        return json.loads(path.read_text())

    def metrics(self, name: str) -> Metrics:
        return json_lines((self.folder / name / "metrics.jsonl").read_text())

    def train(self, name: str, config: Path, overrides: Sequence[str] = ()) -> Metrics:
        """Takes the run to its end. Its checkpoints are then deleted; its model stays."""

        def finish() -> Metrics:
            run([TROUPE, "train", config, f"run.dir={self.folder / name}", *overrides, "--resume"])
            shutil.rmtree(self.folder / name / "checkpoints")
            return self.metrics(name)

        metrics: Metrics = self.kept(name, finish)
        return metrics


def column(metrics: Metrics, key: str) -> dict[float, float]:
    """A metric's values by step, for the steps that have it."""
    return {row["step"]: row[key] for row in metrics if row.get(key) is not None}


def accuracy(metrics: Metrics) -> dict[float, float]:
    """Accuracy on the held-out prompts, in per cent, from step 0."""
    shares = {0: metrics[0]["eval/initial_accuracy"], **column(metrics, "eval/accuracy")}
    return {step: 100 * share for step, share in shares.items()}


def successes(folder: Path) -> dict[int, list[bool]]:
    """Whether each held-out row was answered rightly, for each step that a run evaluated."""
    samples = json_lines((folder / "eval_samples.jsonl").read_text())
    by_step: dict[int, list[bool]] = {}
    for sample in sorted(samples, key=lambda sample: (sample["step"], sample["row"])):
        by_step.setdefault(sample["step"], []).append(sample["verdict"] == "correct")
    return by_step
