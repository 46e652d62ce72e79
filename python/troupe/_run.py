"""Reads a run folder."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from troupe._errors import InputError

_USUAL_METRICS = (
    "reward/mean",
    "eval/reward",
    "distill/kl",
    "eval/kl",
    "policy/loss",
    "eval/loss",
    "policy/entropy",
    "response/length_mean",
    "dpo/accuracy",
    "reward_model/accuracy",
)


class Run:
    """A run's records, live or finished. Each is read from the folder whenever it is asked for."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        # A Slurm job that is still queued has only the second.
        if not any((self.folder / name).is_file() for name in ("config.yaml", "overrides.yaml")):
            raise InputError(f"{self.folder} holds no run; give the run.dir of one")

    def __repr__(self) -> str:
        return f"troupe.Run({str(self.folder)!r})"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each step."""
        return self._rows("metrics.jsonl")

    @property
    def samples(self) -> list[dict[str, Any]]:
        """One dict for each trained response."""
        return self._rows("samples.jsonl")

    @property
    def eval_samples(self) -> list[dict[str, Any]]:
        """One dict for each response of an evaluation."""
        return self._rows("eval_samples.jsonl")

    @property
    def model(self) -> str:
        """The exported model's folder, for `from_pretrained`."""
        if not (self.folder / "model").is_dir():
            raise FileNotFoundError(f"{self.folder} has no model/ yet; a run exports one when it ends")
        return str(self.folder / "model")

    def curve(self, metric: str) -> dict[int, float]:
        """A metric's values by step. An evaluation's starts with that of step 0."""
        return _curve(self.metrics, metric)

    def plot(self, *others: "Run | str | os.PathLike[str]", metrics: str | Sequence[str] | None = None) -> Any:
        """Returns a matplotlib figure with a chart for each metric, and a curve for this run and each of `others`."""
        from matplotlib import pyplot

        runs = [self, *(other if isinstance(other, Run) else Run(other) for other in others)]
        names = [run.folder.name for run in runs]
        labels = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
        records = [run.metrics for run in runs]
        wanted = [metrics] if isinstance(metrics, str) else metrics or _USUAL_METRICS
        curves = {name: each for name in wanted if any(each := [_curve(rows, name) for rows in records])}
        if not curves or (metrics and len(curves) < len(set(wanted))):
            known = sorted({name for rows in records for row in rows for name in row})
            missing = next(name for name in wanted if name not in curves)
            raise InputError(f"no run has the metric {missing}; they have {', '.join(known) or 'none yet'}")

        columns = min(3, len(curves))
        rows = -(-len(curves) // columns)
        figure = pyplot.figure(figsize=(4 * columns, 3 * rows), layout="constrained")
        for place, (name, of_runs) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=_as_text(name), xlabel="step")
            lines = [
                axes.plot([*curve], [*curve.values()], marker="." if len(curve) < 30 else "")[0] for curve in of_runs
            ]
            if others and place == 1:
                axes.legend(lines, [_as_text(label) for label in labels])
        if "inline" in pyplot.get_backend():
            pyplot.close(figure)  # A notebook would show it twice: as the cell's value, and as an open figure.
        return figure

    def _rows(self, name: str) -> list[dict[str, Any]]:
        if not (self.folder / name).exists():
            return []
        with (self.folder / name).open("rb") as file:
            # A last line without its end is still being written.
            return [json.loads(line) for line in file if line.endswith(b"\n")]


def _curve(rows: list[dict[str, Any]], metric: str) -> dict[int, float]:
    initial = rows[0] if rows else {}
    before = next((value for name, value in initial.items() if name != metric == name.replace("/initial_", "/")), None)
    points = {0: before, **{row["step"]: row.get(metric) for row in rows}}
    return {step: value for step, value in points.items() if value is not None}


def _as_text(label: str) -> str:
    """Between dollar signs, matplotlib would read mathematics."""
    return label.replace("$", r"\$")
