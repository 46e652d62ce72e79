"""The tiny task under each off-policy method, at staleness 0, 8 and 64 and from int8 weights, for five seeds."""

import functools
import itertools
import statistics
from concurrent.futures import ThreadPoolExecutor

from harness.setup import CORES, ROOT
from learning.intervals import over_seeds
from learning.plots import Panel, draw
from learning.runs import Experiment, Metrics, Table, accuracy, column

CONFIG = ROOT / "configs/tiny.yaml"
SEEDS = range(5)
# The config's own learning rate, and one at which the policy moves far within a few steps.
RATES = ("3e-4", "3e-3")
# A response has one token, so `sequence` would be `token`.
METHODS = {
    "none": "{correction: {kind: none, center: false}}",
    "token": "{correction: {kind: token, center: false}}",
    "mask": "{correction: {kind: mask, floor: 0.5, cap: 5, center: false}}",
    "none, centred": "{correction: {kind: none, center: true}}",
    "token, centred": "{correction: {kind: token, center: true}}",
    "mask, centred": "{correction: {kind: mask, floor: 0.5, cap: 5, center: true}}",
    "dppo": "{loss: dppo}",
    "m2po": "{loss: m2po}",
}
# A deterministic run always samples at the maximum staleness, however fast the machine is.
SAMPLERS = {
    **{f"{bound}": ["run.deterministic=true", f"rollout.max_staleness={bound}"] for bound in (0, 8, 64)},
    "int8": ["rollout.max_staleness=0", "generator.quantization=int8"],
}
PLOTTED = ("token", "token, centred", "dppo", "m2po")


def train(experiment: Experiment, method: str, rate: str, sampler: str, seed: int) -> Metrics:
    overrides = ["run.threads=1", "eval.every=10", "checkpoint.every=0", f"run.seed={seed}", f"policy.lr={rate}"]
    name = "-".join([method.replace(", ", "-"), rate, sampler, str(seed)])
    return experiment.train(name, CONFIG, [*overrides, f"algorithm={METHODS[method]}", *SAMPLERS[sampler]])


def last_accuracy(metrics: Metrics) -> float:
    return list(accuracy(metrics).values())[-1]


def late_reward(metrics: Metrics) -> float:
    return 100 * statistics.mean(list(column(metrics, "reward/mean").values())[-20:])


def conduct(experiment: Experiment) -> Table:
    with ThreadPoolExecutor(CORES) as pool:
        runs = {
            cell: list(pool.map(functools.partial(train, experiment, *cell), SEEDS))
            for cell in itertools.product(METHODS, RATES, SAMPLERS)
        }
    table = [["Measure", "Rate", "Method", "Staleness 0", "8", "64", "int8"]]
    measures = {"Last accuracy, %": last_accuracy, "Reward of the last 20 steps, %": late_reward}
    for (title, measure), rate, method in itertools.product(measures.items(), RATES, METHODS):
        cells = [over_seeds([measure(each) for each in runs[method, rate, sampler]]) for sampler in SAMPLERS]
        table.append([title, rate, method, *cells])
    panels = []
    for rate, bound in itertools.product(RATES, ("8", "64")):
        cells_by_name = {"synchronous": ("token", rate, "0")} | {method: (method, rate, bound) for method in PLOTTED}
        lines = {name: [accuracy(each) for each in runs[cell]] for name, cell in cells_by_name.items()}
        panels.append(Panel(f"Step, at a rate of {rate} and staleness {bound}", "Accuracy, %", lines))
    draw(experiment.plot, panels)
    return table
