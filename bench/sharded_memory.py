"""Measures the peak memory of each policy worker in supervised training, alone and sharded."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.process import BenchError

ROOT = Path(__file__).resolve().parents[1]


def peak_gb(pid: int) -> float:
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e9


def policy_pids(program: Path, run: Path) -> list[int]:
    status = subprocess.run([program, "status", run, "--json"], capture_output=True, text=True, check=False)
    workers = json.loads(status.stdout)["workers"] if status.returncode == 0 else []
    return [worker["pid"] for worker in workers if worker["role"] == "policy" and worker["pid"]]


def largest_worker_gb(program: Path, model: str, engine: str, workers: int) -> float:
    """The peak over loading, three steps on examples of a few tokens, a checkpoint and the export."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text('{"prompt": "1 2", "completion": "3"}\n' * 12)
        config = {
            "run": {"dir": "run", "kind": "sft", "steps": 3, "device": "cpu"},
            "model": {"path": model},
            "data": {"train": "rows.jsonl", "chat_template": False},
            "sft": {"batch_size": 4},
            "policy": {"engine": engine, "workers": workers},
            "cluster": {"launcher": "local"},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        pids: list[int] = []
        peak = 0.0
        with (folder / "log").open("w") as log:
            training = subprocess.Popen([program, "train", folder / "config.yaml"], stdout=log, stderr=log)
            while training.poll() is None:
                if len(pids) < workers:
                    pids = policy_pids(program, folder / "run")
                peak = max([peak, *map(peak_gb, pids)])
                time.sleep(0.02)
        if training.returncode != 0 or len(pids) < workers:
            raise BenchError(f"the run failed, or ended before it was measured:\n{(folder / 'log').read_text()}")
        return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--at-most", type=float, default=0.4, help="the share above which it fails")
    parser.add_argument("--program", type=Path, default=ROOT / "build/troupe")
    arguments = parser.parse_args()

    program = largest_worker_gb(arguments.program, "builtin:tiny", "sharded", arguments.workers)
    alone = largest_worker_gb(arguments.program, arguments.model, "replicated", 1)
    sharded = largest_worker_gb(arguments.program, arguments.model, "sharded", arguments.workers)
    print(f"a worker with a tiny model: {program:.2f} GB")
    print(f"one worker: {alone:.2f} GB; the largest of {arguments.workers} sharded workers: {sharded:.2f} GB")
    share = (sharded - program) / (alone - program)
    print(f"share of the model's and optimiser's memory: {share:.1%}")
    if share > arguments.at_most:
        sys.exit(f"that is above {arguments.at_most:.0%}")


if __name__ == "__main__":
    main()
