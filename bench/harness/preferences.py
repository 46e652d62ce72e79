"""DPO on GSM8K's worked answers."""

import itertools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import BenchError, json_lines, run
from harness.setup import CORES, KEEP_FREED_MEMORY, TROUPE, Setup, worker
from harness.training import step_figures
from harness.trial import Figure, Figures, Row, Trial, TrlTrial

BATCH = 8


def pairs(setup: Setup) -> list[dict[str, Any]]:
    """A question with its own answer, which is chosen, and the next question's."""
    rows, count = json_lines(setup.gsm8k_file().read_text()), BATCH * (setup.steps + 1)
    if len(rows) <= count:
        raise BenchError(f"this workload needs {count + 1} questions, and {setup.gsm8k_file()} has {len(rows)}")
    return [
        {
            "prompt": [{"role": "user", "content": row["question"]}],
            "chosen": [{"role": "assistant", "content": row["answer"]}],
            "rejected": [{"role": "assistant", "content": other["answer"]}],
        }
        for row, other in itertools.pairwise(rows[: count + 1])
    ]


@dataclass(frozen=True)
class TroupeDpo(Trial):
    def run(self, setup: Setup) -> Figures:
        config = {
            "run": {"dir": "run", "kind": "dpo", "threads": CORES},
            "model": {"path": str(setup.model("smollm2"))},
            "data": {"train": "pairs.jsonl", "shuffle": False},
            "dpo": {"batch_size": BATCH},
        }
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs(setup)))
            (folder / "config.yaml").write_text(json.dumps(config))
            finished = run([TROUPE, "train", folder / "config.yaml"])
            metrics = json_lines((folder / "run/metrics.jsonl").read_text())
        figures = step_figures([row["time/step"] for row in metrics], [row["tokens/trained"] for row in metrics])
        return figures | {"last_loss": metrics[-1]["policy/loss"], "peak_gb": finished.peak_gb}


@dataclass(frozen=True)
class TrlDpo(TrlTrial):
    micro_batch: int = 1

    def run(self, setup: Setup) -> Figures:
        return self.in_fastest_precision(lambda precision: self.train(setup, precision))

    def train(self, setup: Setup, precision: str) -> Figures:
        request = {
            "precision": precision,
            "model": str(setup.model("smollm2")),
            "pairs": pairs(setup),
            "batch": BATCH,
            "micro_batch": self.micro_batch,
        }
        finished = worker("dpo_trl", request, variables=KEEP_FREED_MEMORY)
        reply = finished.reply()
        figures = step_figures(reply["seconds"], reply["tokens"])
        return figures | {"last_loss": reply["losses"][-1], "peak_gb": finished.peak_gb}


def dpo(setup: Setup) -> list[Row]:
    """Steps of 8 pairs in their first epoch, beside TRL's DPOTrainer with one pair and with two at a time."""
    measures = {
        "Seconds a step": "step_s",
        "Response tokens a step": "step_tokens",
        "Loss of the last step": "last_loss",
        "Peak memory, GB": "peak_gb",
    }
    return [
        Row(label, Figure(TroupeDpo(), key), f"TRL, {size} at a time", Figure(TrlDpo(size), key))
        for size in (1, 2)
        for label, key in measures.items()
    ]
