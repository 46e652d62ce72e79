"""95% intervals."""

import math
import statistics
from collections.abc import Sequence

Z = statistics.NormalDist().inv_cdf(0.975)
STUDENT_T = {3: 4.303, 5: 2.776}  # By the number of seeds.


def over_seeds(values: Sequence[float]) -> str:
    margin = STUDENT_T[len(values)] * statistics.stdev(values) / math.sqrt(len(values))
    return f"{statistics.mean(values):.1f} ± {margin:.1f}"


def wilson(hits: Sequence[bool]) -> tuple[float, float]:
    count, share = len(hits), sum(hits) / len(hits)
    centre = share + Z**2 / (2 * count)
    margin = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    scale = 100 / (1 + Z**2 / count)
    return max(scale * (centre - margin), 0), scale * (centre + margin)


def share_of(hits: Sequence[bool]) -> str:
    low, high = wilson(hits)
    return f"{100 * sum(hits) / len(hits):.1f} ({low:.1f} to {high:.1f})"


def paired_change(before: Sequence[bool], after: Sequence[bool]) -> str:
    """Agresti and Min's interval, which holds up when few problems change."""
    gained = sum(new and not old for old, new in zip(before, after, strict=True))
    lost = sum(old and not new for old, new in zip(before, after, strict=True))
    count = len(before) + 2
    centre = 100 * (gained - lost) / count
    margin = 100 * Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return f"{100 * (gained - lost) / len(before):+.1f} ({centre - margin:+.1f} to {centre + margin:+.1f})"
