"""Shows the program's log, with its progress lines as a bar."""

import re
import sys
from typing import Any

_PROGRESS = re.compile(r"step (\d+)/(\d+)  (.*)")


class Progress:
    def __init__(self) -> None:
        self._bar: Any = None
        # In a file, a bar would leave its every state.
        self._draws = sys.stderr.isatty() or "ipykernel" in sys.modules

    def log(self, line: str) -> None:
        if not self._draws:
            print(line, file=sys.stderr, flush=True)
        elif found := _PROGRESS.fullmatch(line):
            self._show(int(found[1]), int(found[2]), found[3])
        elif self._bar is None:
            print(line, file=sys.stderr, flush=True)
        else:
            self._bar.write(line, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, step: int, steps: int, figures: str) -> None:
        if self._bar is None:
            from tqdm import tqdm  # Its plain form needs no widgets, which a notebook may lack.

            self._bar = tqdm(total=steps, initial=step, bar_format="step {n}/{total} |{bar:30}| {desc}")
        self._bar.n = step
        self._bar.set_description_str(figures)
