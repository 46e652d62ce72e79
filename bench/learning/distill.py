"""Distils SmolLM2-360M into SmolLM2-135M on reasoning-gym's chain_sum, beside GRPO for the same time."""

import functools
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from harness.process import BenchError, json_lines, run
from harness.setup import TROUPE
from learning.intervals import paired_change, share_of
from learning.plots import Panel, draw
from learning.runs import FASTEST_TYPE, Experiment, Table, column, successes
from learning.tasks import write_task

CONFIG = Path(__file__).with_suffix(".yaml")
TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"
METHODS = {
    "Distillation": [
        "run.kind=distill",
        f"teacher={{path: {TEACHER}, top_k: 16, reward_coef: 0}}",
        "rollout={prompts_per_step: 32, samples_per_prompt: 1}",
        "policy.lr=5e-5",
    ],
    "GRPO": ["rollout={prompts_per_step: 8, samples_per_prompt: 8, temperature: 0.8}", "policy.lr=2e-5"],
}
SECONDS = (40, 80, 120)
STOPPED_AND_SAVED = 75


def seconds_trained(folder: Path) -> float:
    text = (folder / "metrics.jsonl").read_text() if (folder / "metrics.jsonl").exists() else ""
    return sum(column(json_lines(text[: text.rfind("\n") + 1]), "time/step").values())


def train_until(seconds: float, folder: Path, overrides: list[str]) -> None:
    command: list[str | Path] = [TROUPE, "train", CONFIG, f"run.dir={folder}", *overrides, "data.eval=null", "--resume"]
    log = folder.with_suffix(".log")
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        while process.poll() is None and seconds_trained(folder) < seconds:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
    if process.returncode != STOPPED_AND_SAVED:
        raise BenchError(f"the run ended with status {process.returncode}; see {log}")


def evaluate(experiment: Experiment, name: str, overrides: list[str]) -> list[bool]:
    run([TROUPE, "eval", CONFIG, f"run.dir={experiment.folder / name}", *overrides])
    return successes(experiment.folder / name)[0]


def conduct(experiment: Experiment) -> Table:
    task = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 2}
    common = [*write_task(experiment.folder, "chain_sum", held_out=200, **task), FASTEST_TYPE]
    before = experiment.kept("before", lambda: evaluate(experiment, "before", common))
    teacher = experiment.kept("teacher", lambda: evaluate(experiment, "teacher", [*common, f"model.path={TEACHER}"]))

    def leg(method: str, seconds: int) -> dict[str, Any]:
        folder = experiment.folder / method
        if seconds_trained(folder) < seconds:
            train_until(seconds, folder, [*common, *METHODS[method]])
        right = evaluate(experiment, f"{method}-{seconds}", [*common, f"model.path={folder / 'model'}"])
        return {"steps": len(experiment.metrics(method)), "seconds": seconds_trained(folder), "right": right}

    legs = {
        method: [experiment.kept(f"{method}-{end}", functools.partial(leg, method, end)) for end in SECONDS]
        for method in METHODS
    }
    start = {"steps": 0, "seconds": 0, "right": before}

    def panel(label: str, key: str) -> Panel:
        curves = {name: {at[key]: 100 * sum(at["right"]) / len(before) for at in [start, *legs[name]]} for name in legs}
        return Panel(label, "Held-out accuracy, %", {name: [curve] for name, curve in curves.items()})

    draw(experiment.plot, [panel("Seconds of training", "seconds"), panel("Step", "steps")])

    table = [["", "Steps", "Seconds", "Accuracy, %", "Change"], ["The student", "", "", share_of(before), ""]]
    for name, (*_, last) in legs.items():
        scores = [share_of(last["right"]), paired_change(before, last["right"])]
        table.append([name, str(last["steps"]), f"{last['seconds']:.0f}", *scores])
    lead = paired_change(legs["GRPO"][-1]["right"], legs["Distillation"][-1]["right"])
    return [*table, ["Distillation over GRPO", "", "", "", lead], ["The teacher", "", "", share_of(teacher), ""]]
