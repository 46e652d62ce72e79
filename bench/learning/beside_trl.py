"""The quickstart task in Troupe and in TRL, with equal settings and prompts, for three seeds."""

import itertools
import shutil
from dataclasses import dataclass
from typing import Any

from harness.process import BenchError, json_lines
from harness.quickstart import held_out_rows
from harness.setup import KEEP_FREED_MEMORY, ROOT, TRL_PRECISIONS, TROUPE, worker
from learning.intervals import over_seeds
from learning.plots import Curve, Panel, draw, mean_curve
from learning.runs import Experiment, Table, accuracy, column

CONFIG = ROOT / "configs/quickstart.yaml"
SEEDS = range(3)
EVALUATE_EVERY = 5
TARGET = 80
# What configs/quickstart.yaml says.
TRL_SETTINGS = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "prompts": 8, "samples": 8, "new_tokens": 3, "lr": 1e-5}


@dataclass(frozen=True)
class Run:
    accuracy: Curve
    step_seconds: list[float]

    def by_clock(self) -> Curve:
        return {sum(self.step_seconds[: int(step)]): value for step, value in self.accuracy.items()}


def troupe_run(experiment: Experiment, seed: int) -> Run:
    """Evaluation overlaps the next step, so the timings come from a second run without evaluation."""
    common = [f"run.seed={seed}", "rollout.max_staleness=0", "run.deterministic=true", "checkpoint.every=0"]
    scored = experiment.train(f"troupe-{seed}", CONFIG, [*common, f"eval.every={EVALUATE_EVERY}"])
    shutil.rmtree(experiment.folder / f"troupe-{seed}-timed", ignore_errors=True)  # A resume would spoil the timing.
    timed = experiment.train(f"troupe-{seed}-timed", CONFIG, [*common, "data.eval=null"])
    if column(timed, "reward/mean") != column(scored, "reward/mean"):
        raise BenchError("the timed run did not repeat the scored one")
    return Run(accuracy(scored), list(column(timed, "time/step").values()))


def trl_run(experiment: Experiment, seed: int) -> Run:
    samples = json_lines((experiment.folder / f"troupe-{seed}/samples.jsonl").read_text())
    request = TRL_SETTINGS | {
        "seed": seed,
        "rows": [{"prompt": row["prompt"], "label": row["label"]} for row in samples if row["sample"] == 0],
        "held_out": held_out_rows(CONFIG),
        "evaluate_every": EVALUATE_EVERY,
        "grader": [str(TROUPE), "grade", "--answer", "last_number"],
    }

    def in_fastest_precision() -> Any:
        requests = (request | {"precision": precision} for precision in TRL_PRECISIONS)
        replies = (worker("learn_trl", each, variables=KEEP_FREED_MEMORY).reply() for each in requests)
        return min(replies, key=lambda reply: sum(reply["seconds"]))

    reply = experiment.kept(f"trl-{seed}", in_fastest_precision)
    return Run({int(step): 100 * share for step, share in reply["accuracy"].items()}, reply["seconds"])


def reaches_target(curve: Curve) -> float:
    for (x0, y0), (x1, y1) in itertools.pairwise(curve.items()):
        if y0 < TARGET <= y1:
            return x0 + (x1 - x0) * (TARGET - y0) / (y1 - y0)
    return float("inf")


def conduct(experiment: Experiment) -> Table:
    runs: dict[str, list[Run]] = {"Troupe": [], "TRL": []}
    for seed in SEEDS:
        runs["Troupe"].append(troupe_run(experiment, seed))
        runs["TRL"].append(trl_run(experiment, seed))
    by_step = {name: [run.accuracy for run in own] for name, own in runs.items()}
    by_clock = {name: [run.by_clock() for run in own] for name, own in runs.items()}
    label = "Held-out accuracy, %"
    draw(experiment.plot, [Panel("Step", label, by_step), Panel("Seconds of training", label, by_clock)])

    table = [["", "Last accuracy, %", "Mean over the curve, %", f"Steps to {TARGET}%", "Seconds to it", "In all"]]
    for name, curves in by_step.items():
        clock = mean_curve(by_clock[name])
        table.append(
            [
                name,
                over_seeds([curve[max(curve)] for curve in curves]),
                over_seeds([sum(curve.values()) / len(curve) for curve in curves]),
                f"{reaches_target(mean_curve(curves)):.1f}",
                f"{reaches_target(clock):.1f}",
                f"{max(clock):.0f}",
            ]
        )
    return table
