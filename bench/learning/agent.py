"""The openai-agents example on reasoning-gym's chain_sum: its success rate before and after GRPO."""

from harness.setup import ROOT
from learning.intervals import paired_change, share_of
from learning.plots import Panel, draw
from learning.runs import FASTEST_TYPE, Experiment, Table, accuracy, column, successes
from learning.tasks import write_task

CONFIG = ROOT / "examples/agents/with_tools.yaml"
SETTINGS = [
    f"environment.command=[{ROOT / '.deps/agents/bin/python'}, with_tools.py]",
    f"environment.folder={CONFIG.parent}",
    "run.steps=16",
    "rollout={prompts_per_step: 4, samples_per_prompt: 8, max_new_tokens: 160, max_staleness: 0}",
    "eval.every=0",
    "checkpoint={every: 0, best: null}",
]


def conduct(experiment: Experiment) -> Table:
    task = {"min_terms": 3, "max_terms": 3, "min_digits": 3, "max_digits": 4}
    data = write_task(experiment.folder, "chain_sum", held_out=100, **task)
    metrics = experiment.train("run", CONFIG, [*data, FASTEST_TYPE, *SETTINGS])
    sampled = {step: 100 * reward for step, reward in column(metrics, "reward/mean").items()}
    curves = {"Training episodes that succeed, %": sampled, "Held-out success, %": accuracy(metrics)}
    draw(experiment.plot, [Panel("Step", label, {label: [curve]}) for label, curve in curves.items()])

    before, *_, after = successes(experiment.folder / "run").values()
    return [["Before, %", "After, %", "Change"], [share_of(before), share_of(after), paired_change(before, after)]]
