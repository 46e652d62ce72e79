"""Medians and ratios, kept as JSON and shown as Markdown."""

import json
import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.process import BenchError
from harness.setup import CORES
from harness.trial import Figure, Figures, Row, Trial


@dataclass(frozen=True)
class Line:
    """A row with each round's values."""

    label: str
    values: list[float]
    baseline_name: str
    baseline_values: list[float]


@dataclass(frozen=True)
class Result:
    workload: str
    machine: str
    lines: list[Line]
    trials: dict[str, list[Figures]]


def machine() -> str:
    pairs = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = {key.strip(): value.strip() for key, _, value in pairs}
    widest = next((name for name in ("avx512f", "avx2") if name in cpu["flags"].split()), "no AVX2")
    return f"{cpu['model name']} ({widest}), {CORES} cores"


def summarise(workload: str, dtype: str, rows: list[Row], measured: Mapping[Trial, list[Figures]]) -> Result:
    def values(figure: Figure | None) -> list[float]:
        return [figures[figure.key] for figures in measured[figure.trial]] if figure else []

    lines = [Line(row.label, values(row.figure), row.baseline_name, values(row.baseline)) for row in rows]
    trials = {str(trial): measured[trial] for row in rows for trial in row.trials()}
    return Result(workload if dtype == "fp32" else f"{workload}-{dtype}", machine(), lines, trials)


def save(result: Result, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{result.workload}.json").write_text(json.dumps(asdict(result), indent=1) + "\n")


def load(workloads: list[str], folder: Path) -> list[Result]:
    paths = [folder / f"{name}{dtype}.json" for name in workloads for dtype in ("", "-bf16")]
    saved = [json.loads(path.read_text()) for path in paths if path.exists()]
    if not saved:
        raise BenchError(f"{folder} holds no results; run a workload first")
    return [Result(**(entry | {"lines": [Line(**line) for line in entry["lines"]]})) for entry in saved]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    if not values:
        return ""
    extremes = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return number(statistics.median(values)) + extremes


def markdown(results: list[Result]) -> str:
    table = [["Workload", "Measure", "Median (range)", "Against", "Median (range)", "Ratio", "Rounds"], ["---"] * 7]
    for result in results:
        for line in result.lines:
            ours, theirs = line.values, line.baseline_values
            ratio = f"{statistics.median(ours) / statistics.median(theirs):#.3g}" if any(theirs) else ""
            table.append(
                [result.workload, line.label, spread(ours), line.baseline_name, spread(theirs), ratio, str(len(ours))]
            )
    machines = "; ".join(dict.fromkeys(result.machine for result in results))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table) + f"\nOn {machines}."
