"""A trial is one run of one program. A row of the table compares a figure of one trial with a figure of another."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from harness.setup import Setup

type Figures = dict[str, float]


class Trial(ABC):
    """Subclasses are frozen dataclasses, so that equal trials are run once."""

    most_rounds: ClassVar[int] = sys.maxsize

    @abstractmethod
    def run(self, setup: Setup) -> Figures: ...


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
