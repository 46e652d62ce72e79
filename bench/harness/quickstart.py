"""The quickstart as a user runs it."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness.process import json_lines, run
from harness.setup import PROGRAMS, ROOT, TROUPE, Setup
from harness.trial import Figures, Trial


def held_out_rows(config: Path) -> list[dict[str, str]]:
    return json_lines(run([PROGRAMS / "held_out_rows", config]).output)


@dataclass(frozen=True)
class Quickstart(Trial):
    most_rounds = 1  # Its seeds take the place of rounds.

    seed: int
    overrides: tuple[str, ...] = ()

    def run(self, setup: Setup) -> Figures:
        config = ROOT / ("configs/tiny.yaml" if setup.smoke else "configs/quickstart.yaml")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            settings = [f"run.dir={folder}", f"run.seed={self.seed}", f"run.dtype={setup.dtype}"]
            finished = run([TROUPE, "train", config, *settings, *self.overrides])
            metrics = json_lines((folder / "metrics.jsonl").read_text())
            labels = Counter(row["label"] for row in held_out_rows(folder / "config.yaml"))
        return {
            "before": 100 * metrics[0]["eval/initial_reward"],
            "after": 100 * metrics[-1]["eval/reward"],
            "constant": 100 * max(labels.values()) / labels.total(),
            "minutes": finished.seconds / 60,
        }
