"""Supervised fine-tuning on chats of mixed length."""

import math
from dataclasses import dataclass

from harness.process import BenchError, json_lines
from harness.setup import KEEP_FREED_MEMORY, Setup, worker
from harness.stored_data import train_on_rows
from harness.training import step_figures
from harness.trial import Figure, Figures, Row, Trial, TrlTrial

EXCHANGES = (1, 1, 3, 1, 2, 1, 4, 1)  # Question-answer pairs in each chat of a step.
LEARNING_RATE = 1e-5

type Chat = dict[str, list[dict[str, str]]]


def chats(setup: Setup) -> list[Chat]:
    """GSM8K's questions, each followed by its worked answer."""
    rows = json_lines(setup.gsm8k_file().read_text())
    lengths = EXCHANGES * (setup.steps + 1)
    if len(rows) < sum(lengths):
        raise BenchError(f"this workload needs {sum(lengths)} questions, and {setup.gsm8k_file()} has {len(rows)}")
    turns = (
        {"role": role, "content": row[key]}
        for row in rows
        for role, key in [("user", "question"), ("assistant", "answer")]
    )
    return [{"messages": [next(turns) for _ in range(2 * length)]} for length in lengths]


@dataclass(frozen=True)
class TroupeSft(Trial):
    def run(self, setup: Setup) -> Figures:
        sections = {"sft": {"batch_size": len(EXCHANGES)}, "policy": {"lr": LEARNING_RATE}}
        return train_on_rows(setup, "sft", chats(setup), "tokens/total", **sections)


@dataclass(frozen=True)
class TrlSft(TrlTrial):
    micro_batch: int = 1
    padding_free: bool = False

    def run(self, setup: Setup) -> Figures:
        return self.in_fastest_precision(setup, lambda precision: self.train(setup, precision))

    def train(self, setup: Setup, precision: str) -> Figures:
        request = {
            "precision": precision,
            "model": str(setup.model("smollm2")),
            "chats": chats(setup),
            "batch": len(EXCHANGES),
            "micro_batch": self.micro_batch,
            "padding_free": self.padding_free,
            "lr": LEARNING_RATE,
        }
        reply = worker("sft_trl", request, variables=KEEP_FREED_MEMORY).reply()
        if not math.isfinite(reply["losses"][-1]):
            raise BenchError("TRL's loss is not finite")
        return step_figures(reply["seconds"], reply["tokens"]) | {"last_loss": reply["losses"][-1]}


def sft(setup: Setup) -> list[Row]:
    """Steps of 8 chats with 1 to 4 exchanges each, beside TRL's SFTTrainer."""
    measures = {
        "Tokens/s": "tokens_per_s",
        "Seconds a step": "step_s",
        "Tokens a step": "step_tokens",
        "Loss of the last step": "last_loss",
    }
    return [Row(label, Figure(TroupeSft(), key), "TRL", Figure(TrlSft(), key)) for label, key in measures.items()]


def sft_trl_settings(setup: Setup) -> list[Row]:
    """TRL's SFT step with padded or flattened micro-batches, beside one chat at a time."""
    chosen = Figure(TrlSft(), "tokens_per_s")
    others = {"2, padded": TrlSft(2), "2, flattened": TrlSft(2, True), "8, flattened": TrlSft(8, True)}
    return [
        Row(f"TRL's tokens/s: {name}", Figure(other, "tokens_per_s"), "1", chosen) for name, other in others.items()
    ]
