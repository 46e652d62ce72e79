"""Two tiny tasks under each off-policy method, at staleness 0, 8 and 64 and from int8 weights, for five seeds."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from harness.setup import CORES, ROOT
from learning.intervals import over_seeds
from learning.plots import Curve, Panel, draw
from learning.runs import Experiment, Table, column

# With one token, a group's advantages sum to zero at the only position there is, and so does its centering term.
TASKS = {"successor": ROOT / "configs/tiny.yaml", "counting": ROOT / "bench/learning/counting.yaml"}
SEEDS = range(5)
# The config's own learning rate, and one at which the policy moves far within a few steps.
RATES = ("3e-4", "3e-3")
METHODS = {
    "none": "{correction: {kind: none}}",
    "token": "{correction: {kind: token}}",
    "sequence": "{correction: {kind: sequence}}",
    "mask": "{correction: {kind: mask, floor: 0.5, cap: 5}}",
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


def train(experiment: Experiment, task: str, rate: str, method: str, sampler: str, seed: int) -> Curve:
    """The greedy responses' reward, in per cent, from step 0."""
    overrides = ["run.threads=1", "eval.every=10", "checkpoint.every=0", f"run.seed={seed}", f"policy.lr={rate}"]
    name = "-".join([task, method.replace(", ", "-"), rate, sampler, str(seed)])
    metrics = experiment.train(name, TASKS[task], [*overrides, f"algorithm={METHODS[method]}", *SAMPLERS[sampler]])
    rewards = {0: metrics[0]["eval/initial_reward"], **column(metrics, "eval/reward")}
    return {step: 100 * reward for step, reward in rewards.items()}


def conduct(experiment: Experiment) -> Table:
    with ThreadPoolExecutor(CORES) as pool:
        runs = {
            cell: [pool.submit(train, experiment, *cell, seed) for seed in SEEDS]
            for cell in itertools.product(TASKS, RATES, METHODS, SAMPLERS)
        }
    curves = {cell: [run.result() for run in of_seeds] for cell, of_seeds in runs.items()}
    table = [["Task", "Rate", "Method", "Staleness 0", "8", "64", "int8"]]
    for row in itertools.product(TASKS, RATES, METHODS):
        ends = [[curve[max(curve)] for curve in curves[*row, sampler]] for sampler in SAMPLERS]
        table.append([*row, *map(over_seeds, ends)])
    panels = []
    for task, (rate, bound) in itertools.product(TASKS, zip(RATES, ("64", "8"), strict=True)):
        lines = {"synchronous": curves[task, rate, "token", "0"]}
        lines |= {method: curves[task, rate, method, bound] for method in PLOTTED}
        panels.append(Panel(f"Step, at a rate of {rate} and staleness {bound}", f"Reward for {task}, %", lines))
    draw(experiment.plot, panels)
    return table
