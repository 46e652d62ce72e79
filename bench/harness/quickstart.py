"""The quickstart as a user runs it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.process import json_lines, run
from harness.setup import PROGRAMS, ROOT, TROUPE, Setup
from harness.trial import Figures, Trial


@dataclass(frozen=True)
class Quickstart(Trial):
    most_rounds = 1  # The seeds are its rounds.

    seed: int
    overrides: tuple[str, ...] = ()

    def run(self, setup: Setup) -> Figures:
        config = ROOT / ("configs/tiny.yaml" if setup.smoke else "configs/quickstart.yaml")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            finished = run([TROUPE, "train", config, f"run.dir={folder}", f"run.seed={self.seed}", *self.overrides])
            metrics = json_lines((folder / "metrics.jsonl").read_text())
            constant = run([PROGRAMS / "constant_answer", folder / "config.yaml"]).reply()
        return {
            "before": 100 * metrics[0]["eval/initial_reward"],
            "after": 100 * metrics[-1]["eval/reward"],
            "constant": 100 * constant["accuracy"],
            "minutes": finished.seconds / 60,
        }
