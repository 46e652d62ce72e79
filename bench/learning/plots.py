"""Curves in pairs, as SVG."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

type Curve = Mapping[float, float]


@dataclass(frozen=True)
class Panel:
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[Curve]]  # Each line has a curve for each seed.
    apart: bool = False  # Each seed is drawn, since they have different lengths.


def mean_curve(curves: Sequence[Curve]) -> dict[float, float]:
    """Averages point by point, in x as well, since each seed has its own timings."""
    xs = [statistics.mean(at) for at in zip(*(curve.keys() for curve in curves), strict=True)]
    ys = [statistics.mean(at) for at in zip(*(curve.values() for curve in curves), strict=True)]
    return dict(zip(xs, ys, strict=True))


def draw(path: Path, panels: Sequence[Panel]) -> None:
    """A line is the mean over seeds, and its band their range."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = len(panels) // 2
    figure = Figure(figsize=(9.2, 3.2 * rows), layout="constrained")
    for axes, panel in zip(figure.subplots(rows, 2, squeeze=False).flat, panels, strict=True):
        for index, (name, curves) in enumerate(panel.lines.items()):
            if panel.apart:
                drawn = [axes.plot(list(curve), list(curve.values()), color=f"C{index}")[0] for curve in curves]
                drawn[0].set_label(name)
                continue
            mean = mean_curve(curves)
            (line,) = axes.plot(list(mean), list(mean.values()), label=name)
            points = list(zip(*(curve.values() for curve in curves), strict=True))
            lows, highs = list(map(min, points)), list(map(max, points))
            axes.fill_between(list(mean), lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if len(panel.lines) > 1:
            axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Keep the SVG reproducible, and its text as text instead of paths.
    with matplotlib.rc_context({"svg.hashsalt": "troupe", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
