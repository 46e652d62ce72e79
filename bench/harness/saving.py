"""What checkpoints cost a run, and whether its memory grows."""

import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.process import BenchError, json_lines, run
from harness.setup import ROOT, TROUPE, Setup
from harness.training import Step, TroupeTraining
from harness.trial import Figure, Figures, Row, Trial


@dataclass(frozen=True)
class Saving(Trial):
    """Step 1 warms up. The checkpoint of step 2 is written during step 3, and steps 2 and 4 run alone."""

    def run(self, setup: Setup) -> Figures:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            config = TroupeTraining(Step(), steps=4).write_config(setup, folder)
            finished = run([TROUPE, "train", config, "checkpoint.every=2"])
            _, before, during, after = json_lines((folder / "run/metrics.jsonl").read_text())
        alone = (before["time/step"] + after["time/step"]) / 2
        return {
            "held_s": during["time/checkpoint"],
            "held_percent": 100 * during["time/checkpoint"] / alone,
            "during_s": during["time/step"],
            "alone_s": alone,
            "peak_gb": finished.peak_gb,
        }


def resident_mb(pid: int) -> float:
    """Resident memory without the libraries' pages. 0 for a process that has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon:")) * 1024 / 1e6


@dataclass(frozen=True)
class LongRun(Trial):
    steps: int

    def run(self, setup: Setup) -> Figures:
        """Medians over the second tenth of the steps, and over the last."""
        tenths: list[list[float]] = [[] for _ in range(10)]
        with tempfile.TemporaryDirectory() as scratch:
            metrics = Path(scratch) / "metrics.jsonl"
            settings = [f"run.dir={scratch}", f"run.steps={self.steps}", f"run.dtype={setup.dtype}"]
            command = [str(TROUPE), "train", str(ROOT / "configs/tiny.yaml"), *settings]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    step = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
                    if step < self.steps:
                        tenths[10 * step // self.steps].append(resident_mb(process.pid))
                    time.sleep(0.02)
        if process.returncode != 0:
            raise BenchError(f"{' '.join(command)} ended with status {process.returncode}")
        return {"early_mb": statistics.median(tenths[1]), "late_mb": statistics.median(tenths[-1])}


def checkpoint(setup: Setup) -> list[Row]:
    """How long a checkpoint holds up the 4 x 8 x 128 step."""
    trial = Saving()
    return [
        Row("Seconds for which training waits", Figure(trial, "held_s")),
        Row("That, % of a step", Figure(trial, "held_percent")),
        Row("Seconds for the step that overlaps a save", Figure(trial, "during_s"), "Others", Figure(trial, "alone_s")),
        Row("Peak memory, GB", Figure(trial, "peak_gb")),
    ]


def long_run(setup: Setup) -> list[Row]:
    """Memory over 2,000 steps of configs/tiny.yaml, with its checkpoints and evaluations."""
    trial = LongRun(2000)
    return [Row("MB in steps 1,800 to 2,000", Figure(trial, "late_mb"), "200 to 400", Figure(trial, "early_mb"))]
