"""configs/ppo.yaml: PPO with a critic on the pretrained model."""

import statistics

from harness.setup import ROOT
from learning.plots import Panel, draw
from learning.runs import Experiment, Table, accuracy, column

WINDOW = 10


def conduct(experiment: Experiment) -> Table:
    metrics = experiment.train("run", ROOT / "configs/ppo.yaml", ["run.deterministic=true"])
    curves = {
        "Reward": column(metrics, "reward/mean"),
        "Explained variance": column(metrics, "critic/explained_variance"),
    }
    draw(experiment.plot, [Panel("Step", name, {name: [curve]}) for name, curve in curves.items()])

    table = [["", "Start", "End"]]
    for name, curve in curves.items():
        values = list(curve.values())
        ends = [f"{statistics.mean(window):.2f}" for window in (values[:WINDOW], values[-WINDOW:])]
        table.append([f"{name}, mean of {WINDOW} steps", *ends])
    held_out = list(accuracy(metrics).values())
    return [*table, ["Held-out accuracy, %", f"{held_out[0]:.1f}", f"{held_out[-1]:.1f}"]]
