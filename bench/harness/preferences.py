"""DPO on GSM8K's worked answers."""

import itertools
from dataclasses import dataclass
from typing import Any

from harness.process import BenchError, json_lines
from harness.setup import KEEP_FREED_MEMORY, Setup, worker
from harness.stored_data import train_on_rows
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
        return train_on_rows(setup, "dpo", pairs(setup), "tokens/trained", dpo={"batch_size": BATCH})


@dataclass(frozen=True)
class TrlDpo(TrlTrial):
    micro_batch: int = 1
    lean: bool = False  # What makes TRL fastest could raise its peak, so memory has a run of its own.

    def run(self, setup: Setup) -> Figures:
        return self.in_fastest_precision(setup, lambda precision: self.train(setup, precision))

    def train(self, setup: Setup, precision: str) -> Figures:
        request = {
            "precision": precision,
            "model": str(setup.model("smollm2")),
            "pairs": pairs(setup),
            "batch": BATCH,
            "micro_batch": self.micro_batch,
        }
        finished = worker("dpo_trl", request, variables={} if self.lean else KEEP_FREED_MEMORY)
        reply = finished.reply()
        figures = step_figures(reply["seconds"], reply["tokens"])
        return figures | {"last_loss": reply["losses"][-1], "peak_gb": finished.peak_gb}


def dpo(setup: Setup) -> list[Row]:
    """Steps of 8 pairs in their first epoch, beside TRL's DPOTrainer with one pair and with two at a time."""
    measures = {
        "Seconds a step": "step_s",
        "Response tokens a step": "step_tokens",
        "Loss of the last step": "last_loss",
    }
    memory = Row("Peak memory, GB", Figure(TroupeDpo(), "peak_gb"), "TRL", Figure(TrlDpo(lean=True), "peak_gb"))
    return [memory] + [
        Row(label, Figure(TroupeDpo(), key), f"TRL, {size} at a time", Figure(TrlDpo(size), key))
        for size in (1, 2)
        for label, key in measures.items()
    ]
