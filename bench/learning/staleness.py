"""The tiny task at staleness 0, 2 and 8, with and without correction, for five seeds."""

import itertools
import statistics

from harness.setup import ROOT
from learning.intervals import over_seeds
from learning.plots import Panel, draw
from learning.runs import Experiment, Metrics, Table, accuracy, column

CONFIG = ROOT / "configs/tiny.yaml"
SEEDS = range(5)
STALENESS = (0, 2, 8)
CORRECTIONS = {"with correction": "token", "without": "none"}
# The config's own learning rate, and one at which the policy moves far within a few steps.
RATES = ("3e-4", "3e-3")


def train(experiment: Experiment, rate: str, staleness: int, correction: str, seed: int) -> Metrics:
    # A deterministic run always samples at the maximum staleness, however fast the machine is.
    overrides = ["run.deterministic=true", "eval.every=5", f"run.seed={seed}", f"policy.lr={rate}"]
    overrides += [f"rollout.max_staleness={staleness}", f"algorithm.correction.kind={correction}"]
    return experiment.train(f"{rate}-{staleness}-{correction}-{seed}", CONFIG, overrides)


def mean_of(runs: list[Metrics], key: str, last_steps: int | None = None) -> list[float]:
    return [statistics.mean(list(column(metrics, key).values())[-(last_steps or 0) :]) for metrics in runs]


def conduct(experiment: Experiment) -> Table:
    measures = ["Last accuracy, %", "Reward of the last 20 steps, %", "Mean reward, %", "Gap"]
    table = [["Rate", "Correction", "Staleness", *measures]]
    panels = []
    for rate, (title, correction) in itertools.product(RATES, CORRECTIONS.items()):
        lines = {}
        for staleness in STALENESS:
            runs = [train(experiment, rate, staleness, correction, seed) for seed in SEEDS]
            lines[f"Staleness {staleness}"] = curves = [accuracy(metrics) for metrics in runs]
            table.append(
                [
                    rate,
                    correction,
                    str(staleness),
                    over_seeds([curve[max(curve)] for curve in curves]),
                    over_seeds([100 * reward for reward in mean_of(runs, "reward/mean", 20)]),
                    over_seeds([100 * reward for reward in mean_of(runs, "reward/mean")]),
                    f"{statistics.mean(mean_of(runs, 'offpolicy/logprob_gap')):.2f}",
                ]
            )
        panels.append(Panel(f"Step, at a rate of {rate}", f"Accuracy {title}, %", lines))
    draw(experiment.plot, panels)
    return table
