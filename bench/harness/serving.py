"""The Tinker server, driven by the official SDK on the same cores."""

import json
import statistics
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.process import run
from harness.setup import CORES, ROOT, TROUPE, Setup
from harness.training import TARGET_CHARACTERS, Step, TroupeTraining, step_figures, timed
from harness.trial import Figure, Figures, Row, Trial


@dataclass(frozen=True)
class TinkerTraining(Trial):
    step: Step

    def run(self, setup: Setup) -> Figures:
        model = str(setup.model(self.step.model))
        request = asdict(self.step) | {
            "model": model,
            "new_tokens": setup.length(self.step.new_tokens),
            "questions": setup.questions((setup.steps + 1) * self.step.prompts),
            "target": TARGET_CHARACTERS,
        }
        client = [ROOT / ".deps/tinker/bin/python", ROOT / "bench/workers/grpo_tinker.py"]
        with tempfile.TemporaryDirectory() as scratch:
            config = Path(scratch) / "config.yaml"
            section = {"dir": "run", "threads": CORES, "dtype": setup.dtype}
            config.write_text(json.dumps({"run": section, "model": {"path": model}}))
            command: list[str | Path] = [ROOT / "examples/tinker/run", config, "--", *client]
            reply = run(command, request, environment={"TROUPE": str(TROUPE)}).reply()
        sampling = statistics.mean(timed(reply["sampling_seconds"]))
        return step_figures(reply["seconds"], reply["tokens"]) | {"sampling_s": sampling}


def tinker(setup: Setup) -> list[Row]:
    """The 4 x 8 x 128 step through the Tinker SDK, beside the native loop."""
    served, native = TinkerTraining(Step()), TroupeTraining(Step())
    return [Row("Seconds a step", Figure(served, "step_s"), "Native", Figure(native, "step_s"))]
