"""Times `troupe console` on a run of 100,000 steps.

The run is ten real steps of the tiny task, repeated under new step numbers. Its files are in the page cache.
"""

import argparse
import json
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REAL_STEPS = 10
STYLES = re.compile(rb"\x1b\[[0-9;]*m")


def lengthen(path: Path, steps: int) -> None:
    templates = [""] * REAL_STEPS
    for line in path.read_text().splitlines():
        row = json.loads(line)
        row = {key: value for key, value in row.items() if "initial_" not in key}
        templates[row["step"] - 1] += json.dumps(row | {"step": "STEP"}, separators=(",", ":")) + "\n"
    with path.open("w") as file:
        for step in range(1, steps + 1):
            file.write(templates[(step - 1) % REAL_STEPS].replace('"STEP"', str(step)))


def make_run(program: str, run: Path, steps: int) -> None:
    command = [program, "train", str(ROOT / "configs/tiny.yaml"), f"run.dir={run}", f"run.steps={REAL_STEPS}"]
    subprocess.run(command, check=True, capture_output=True)
    lengthen(run / "metrics.jsonl", steps)
    lengthen(run / "samples.jsonl", steps)
    status = json.loads((run / "status.json").read_text())
    (run / "status.json").write_text(json.dumps(status | {"step": steps, "steps": steps}))


def seconds_until(terminal: int, keys: str, text: str) -> float:
    began = time.perf_counter()
    os.write(terminal, keys.encode())
    seen = b""
    while text.encode() not in STYLES.sub(b"", seen):
        if time.perf_counter() - began > 60:
            sys.exit(f"the console never showed {text!r}")
        if select.select([terminal], [], [], 1)[0]:
            seen = seen[-20_000:] + os.read(terminal, 65_536)
    return round(time.perf_counter() - began, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--program", default=str(ROOT / "build" / "troupe"))
    arguments = parser.parse_args()
    steps, program = arguments.steps, arguments.program
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        make_run(program, run, steps)
        result: dict[str, float] = {"steps": steps}
        for name in ("metrics", "samples"):
            result[f"{name}_mb"] = round((run / f"{name}.jsonl").stat().st_size / 1e6)
        terminal, device = pty.openpty()
        environment = os.environ | {"TERM": "xterm"}
        console = subprocess.Popen(
            [program, "console", run], stdin=device, stdout=device, stderr=device, env=environment
        )
        try:
            result["overview_seconds"] = seconds_until(terminal, "", "entropy ")
            result["samples_seconds"] = seconds_until(terminal, "3", f" {steps}   ")
            result["filter_seconds"] = seconds_until(terminal, f"/step={steps // 2}\r", f" {steps // 2}   ")
        finally:
            console.kill()
            console.wait()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
