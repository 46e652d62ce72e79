"""A trial is one run of one program. A row of the table compares a figure of one trial with a figure of another."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from harness.process import say
from harness.setup import Setup

type Figures = dict[str, float]


class Trial(ABC):
    """Subclasses are frozen dataclasses, so that equal trials are run once."""

    most_rounds: ClassVar[int] = sys.maxsize

    @abstractmethod
    def run(self, setup: Setup) -> Figures: ...


@dataclass(frozen=True)
class TrlTrial(Trial):
    """The first round tries each precision that the processor has, and later rounds use the fastest."""

    fastest: list[str] = field(default_factory=list, compare=False, repr=False, kw_only=True)

    def in_fastest_precision(self, setup: Setup, measure: Callable[[str], Figures]) -> Figures:
        tried = {precision: measure(precision) for precision in self.fastest or setup.trl_precisions}
        if len(tried) > 1:
            say("  " + ", ".join(f"[{name}] {each['tokens_per_s']:.3g} tokens/s" for name, each in tried.items()))
        self.fastest[:] = [max(tried, key=lambda precision: tried[precision]["tokens_per_s"])]
        return tried[self.fastest[0]]


@dataclass(frozen=True)
class Figure:
    trial: Trial
    key: str


@dataclass(frozen=True)
class Row:
    label: str
    figure: Figure
    baseline_name: str = ""
    baseline: Figure | None = None

    def trials(self) -> list[Trial]:
        return [figure.trial for figure in (self.figure, self.baseline) if figure]
