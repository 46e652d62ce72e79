"""The CPU time of deterministic steps of the tiny task, with some prompts a step and with ten times as many."""

import argparse
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(program: Path, prompts: int) -> float:
    settings = [
        "run={steps: 2, threads: 1, deterministic: true}",
        f"rollout={{prompts_per_step: {prompts}, samples_per_prompt: 2, max_new_tokens: 2}}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        before = children_seconds()
        command = [str(program), "train", str(ROOT / "configs/tiny.yaml"), f"run.dir={folder}", *settings]
        subprocess.run(command, check=True, capture_output=True)
        return children_seconds() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, default=ROOT / "build/troupe")
    arguments = parser.parse_args()
    few, many = (
        statistics.median(cpu_seconds(arguments.program, prompts) for _ in range(arguments.rounds))
        for prompts in (arguments.prompts, 10 * arguments.prompts)
    )
    print(f"{few:.2f} s, and {many:.2f} s with ten times the prompts: {many / few:.1f} times")


if __name__ == "__main__":
    main()
