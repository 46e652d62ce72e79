"""Grades GSM8K's solutions with `troupe grade` and with math-verify, and prints their speeds and disagreements."""

import argparse
import json
import random
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from math_verify import parse, verify

ROOT = Path(__file__).resolve().parents[1]
HOSTILE = {
    "a tower of 7 nines": "9^{" * 6 + "9" + "}" * 6,
    "a tower of 2,000 nines": "9^" * 2000 + "9",
    "100,000 nested braces": "{" * 100_000 + "2" + "}" * 100_000,
    "a factorial of a billion": "(10^{9})!",
    "a power of a sum": "(a+b+c+d+f)^{32}",
    "300 roots of huge numbers": "+".join(f"\\sqrt{{9^{{2000}}+{n}}}" for n in range(300)),
}


class Case(NamedTuple):
    response: str
    label: str
    correct: bool


def read_lines(path: Path) -> list[dict[str, object]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def gsm8k_cases(files: list[Path]) -> list[Case]:
    """Pairs each solution with its own answer, and with the next number."""
    cases = []
    for solution in (str(row["answer"]) for file in files for row in read_lines(file)):
        label = solution.rpartition("####")[2].strip()
        cases += [Case(solution, label, True), Case(solution, str(int(label.replace(",", "")) + 1), False)]
    return cases


def grade(program: Path, cases: list[Case]) -> tuple[list[str], float]:
    """The verdicts, and the seconds that the whole process took."""
    lines = "".join(json.dumps({"response": case.response, "label": case.label}) + "\n" for case in cases).encode()
    start = time.perf_counter()
    output = subprocess.run([program, "grade"], input=lines, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    return [json.loads(line)["verdict"] for line in output.splitlines()], seconds


def grade_with_peer(cases: list[Case]) -> tuple[list[bool], float]:
    verify(parse("$1$"), parse("\\boxed{1}"))  # The first call builds the parser.
    start = time.perf_counter()
    results = [bool(verify(parse(f"${case.label}$"), parse(case.response))) for case in cases]
    return results, time.perf_counter() - start


def compare(program: Path, name: str, cases: list[Case], sample: list[Case]) -> None:
    verdicts, seconds = grade(program, cases)
    results, peer_seconds = grade_with_peer(sample)
    right = sum((verdict == "correct") == case.correct for verdict, case in zip(verdicts, cases, strict=True))
    missed = [case for result, case in zip(results, sample, strict=True) if result != case.correct]
    start_up = grade(program, [])[1]
    rate, peer_rate = len(cases) / (seconds - start_up), len(sample) / peer_seconds
    print(f"{name}: troupe is right on {right} of {len(cases)}, at {rate:.0f} a second after {start_up:.2f} s to start")
    print(f"{name}: math-verify is right on {len(sample) - len(missed)} of {len(sample)}, at {peer_rate:.0f} a second")
    print(f"{name}: {rate / peer_rate:.1f}x, or {len(cases) / seconds / peer_rate:.1f}x if troupe's start counts")
    for case in missed:
        print(f"  math-verify says {not case.correct} for {case.response[-70:]!r} against {case.label!r}")


def time_hostile_answers(program: Path) -> None:
    with subprocess.Popen([program, "grade"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as grader:
        assert grader.stdin
        assert grader.stdout
        for name, answer in {"start-up": "1", **HOSTILE}.items():
            start = time.perf_counter()
            print(json.dumps({"response": f"\\boxed{{{answer}}}", "label": "3"}), file=grader.stdin, flush=True)
            verdict = json.loads(grader.stdout.readline())["verdict"]
            print(f"{name}: {verdict} in {1000 * (time.perf_counter() - start):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", nargs="+", type=Path, help="its train.jsonl and test.jsonl")
    parser.add_argument("--sample", type=int, help="give math-verify only so many cases")
    parser.add_argument("--program", type=Path, default=ROOT / "build/troupe")
    arguments = parser.parse_args()

    time_hostile_answers(arguments.program)
    cases = gsm8k_cases(arguments.gsm8k)
    verdicts, _ = grade(arguments.program, [Case(case.response, case.response, True) for case in cases[::2]])
    print(f"GSM8K: {verdicts.count('correct')} of {len(verdicts)} solutions match themselves as labels")
    sample = random.Random(0).sample(cases, arguments.sample) if arguments.sample else cases
    compare(arguments.program, "GSM8K", cases, sample)
    # math-verify may never return from a huge power.
    rows = [row for row in read_lines(ROOT / "tests/engines/rewards/math_cases.jsonl") if row["kind"] != "huge"]
    notations = [Case(str(row["response"]), str(row["label"]), bool(row["correct"])) for row in rows]
    compare(arguments.program, "notations", notations * 100, notations)


if __name__ == "__main__":
    main()
