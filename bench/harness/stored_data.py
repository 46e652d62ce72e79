"""What the trials on stored rows share."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.process import json_lines, run
from harness.setup import CORES, TROUPE, Setup
from harness.training import step_figures
from harness.trial import Figures


def train_on_rows(setup: Setup, kind: str, rows: Sequence[Any], tokens: str, **sections: Any) -> Figures:
    """`tokens` is the metric that counts a step's."""
    config = {
        "run": {"dir": "run", "kind": kind, "threads": CORES, "dtype": setup.dtype},
        "model": {"path": str(setup.model("smollm2"))},
        "data": {"train": "rows.jsonl", "shuffle": False},
        **sections,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "config.yaml").write_text(json.dumps(config))
        finished = run([TROUPE, "train", folder / "config.yaml"])
        metrics = json_lines((folder / "run/metrics.jsonl").read_text())
    figures = step_figures([row["time/step"] for row in metrics], [row[tokens] for row in metrics])
    return figures | {"last_loss": metrics[-1]["policy/loss"], "peak_gb": finished.peak_gb}
