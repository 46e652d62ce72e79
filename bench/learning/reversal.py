"""GRPO on reasoning-gym's word_sequence_reversal with three seeds, and TRL's time to the same gain."""

import itertools
import math
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import BenchError, json_lines
from harness.setup import KEEP_FREED_MEMORY, ROOT, TRL_PRECISIONS, TROUPE, worker
from learning.intervals import paired_change, share_of
from learning.plots import Curve, Panel, draw
from learning.runs import FASTEST_TYPE, Experiment, Table, accuracy, column, successes
from learning.tasks import write_task

CONFIG = Path(__file__).with_suffix(".yaml")
SEEDS = range(3)
GAIN = 20
MOST_SECONDS = 30 * 60.0


@dataclass(frozen=True)
class Race:
    """A run up to the first evaluation that shows the gain."""

    accuracy: Curve
    step_seconds: list[float]

    def by_clock(self) -> Curve:
        return {sum(self.step_seconds[: int(step)]): value for step, value in self.accuracy.items()}

    def seconds(self) -> float:
        return crossing(self.by_clock())

    def pace(self) -> float:
        return statistics.median(self.step_seconds)

    def outcome(self) -> str:
        if math.isfinite(self.seconds()):
            return f"{self.seconds():.0f} s, at {self.pace():.1f} a step"
        last = self.accuracy[max(self.accuracy)]
        return f"At {last:.1f}% after {sum(self.step_seconds):.0f} s, at {self.pace():.1f} a step"


def crossing(curve: Curve) -> float:
    """Where a straight line between two evaluations first shows the gain."""
    target = curve[0] + GAIN
    for (x0, y0), (x1, y1) in itertools.pairwise(curve.items()):
        if y0 < target <= y1:
            return x0 + (x1 - x0) * (target - y0) / (y1 - y0)
    return math.inf


def troupe_race(experiment: Experiment, name: str, overrides: list[str]) -> Race:
    """Evaluation overlaps the next step, so the timings come from a second run without evaluation."""
    scored = experiment.train(name, CONFIG, overrides)
    curve = accuracy(scored)
    steps = min((step for step in curve if step >= crossing(curve)), default=max(curve))
    shutil.rmtree(experiment.folder / f"{name}-timed", ignore_errors=True)  # A resume would spoil the timing.
    timed = experiment.train(f"{name}-timed", CONFIG, [*overrides, "data.eval=null", f"run.steps={steps}"])
    if not column(timed, "reward/mean").items() <= column(scored, "reward/mean").items():
        raise BenchError("the timed run did not repeat the scored one")
    return Race({step: curve[step] for step in curve if step <= steps}, list(column(timed, "time/step").values()))


def trl_race(experiment: Experiment, seed: int, ours: Race, precision: str, most_seconds: float) -> Race:
    before = ours.accuracy[0]
    run = experiment.folder / f"troupe-{seed}"
    samples = json_lines((run / "samples.jsonl").read_text())
    request = {
        "config": str(run / "config.yaml"),
        "troupe": str(TROUPE),
        "reward_path": str(ROOT / "python"),
        "rows": [{"prompt": row["prompt"], "label": row["label"]} for row in samples if row["sample"] == 0],
        "precision": precision,
        "target": before + GAIN,
        "most_seconds": most_seconds,
    }

    def train() -> Any:
        return worker("learn_trl", request, variables=KEEP_FREED_MEMORY).reply()

    reply = experiment.kept(f"trl-{precision}-{seed}", train)
    return Race({0: before} | {int(step): value for step, value in reply["accuracy"].items()}, reply["seconds"])


def best_precision(experiment: Experiment, seed: int, ours: Race) -> str:
    """Rounding changes what a step learns, so the precisions race. Each stops once it is behind an earlier one."""
    seconds: dict[str, float] = {}
    for precision in TRL_PRECISIONS:
        to_beat = min([MOST_SECONDS, *seconds.values()])
        seconds[precision] = trl_race(experiment, seed, ours, precision, to_beat).seconds()
    return min(reversed(TRL_PRECISIONS), key=seconds.__getitem__)  # If none arrives, the one with the quickest steps.


def conduct(experiment: Experiment) -> Table:
    data = write_task(experiment.folder, "word_sequence_reversal", held_out=200, min_words=2, max_words=4)
    ours = [troupe_race(experiment, f"troupe-{seed}", [*data, FASTEST_TYPE, f"run.seed={seed}"]) for seed in SEEDS]
    quickest = min(SEEDS, key=lambda seed: crossing(ours[seed].accuracy))
    precision = best_precision(experiment, quickest, ours[quickest])
    theirs = [trl_race(experiment, seed, ours[seed], precision, MOST_SECONDS) for seed in SEEDS]

    label = "Held-out accuracy, %"
    whole = {f"Seed {seed}": [accuracy(experiment.metrics(f"troupe-{seed}"))] for seed in SEEDS}
    races = {"Troupe": [race.by_clock() for race in ours], "TRL": [race.by_clock() for race in theirs]}
    draw(experiment.plot, [Panel("Step", label, whole), Panel("Seconds of training", label, races, apart=True)])

    table = [["Seed", "Before, %", "After, %", "Change", f"To +{GAIN} points: Troupe", f"TRL in {precision}"]]
    for seed in SEEDS:
        old, *_, new = successes(experiment.folder / f"troupe-{seed}").values()
        scores = [share_of(old), share_of(new), paired_change(old, new)]
        table.append([str(seed), *scores, ours[seed].outcome(), theirs[seed].outcome()])
    return table
