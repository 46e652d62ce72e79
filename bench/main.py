"""Measures Troupe beside its peers, taking turns on the same cores, and prints the medians as a Markdown table."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from harness import report
from harness.process import BenchError, say
from harness.setup import ROOT, TRL_PRECISIONS, Setup
from harness.trial import Figures, Row, Trial
from harness.workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<18}{rows.__doc__}" for name, rows in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"workloads:\n{listing}\n  {'all':<18}Every workload.\n  {'report':<18}Prints the saved results.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", choices=[*WORKLOADS, "all", "report"], help="default: step")
    add("--rounds", type=int, default=3, help="turns that each program takes (default: %(default)s)")
    add("--steps", type=int, default=3, help="steps timed after the first; 0 times the first (default: %(default)s)")
    add("--dtype", choices=["fp32", "bf16"], default="fp32", help="Troupe's compute type (default: %(default)s)")
    add(
        "--against",
        action="append",
        metavar="NAME",
        help="run only the rows with this name in the Against column; saves nothing",
    )
    add("--prompts", type=Path, help="GSM8K's train.jsonl (default: download it)")
    add("--results", type=Path, default=ROOT / "build/bench-results", help="folder with a JSON file for each workload")
    add("--trl-micro-batch", type=int, default=2, help="TRL's; trl-settings finds the best (default: %(default)s)")
    add("--trl-cache", choices=["dynamic", "static"], default="dynamic", help="likewise (default: %(default)s)")
    add("--trl-precision", action="append", choices=TRL_PRECISIONS, help="try only this (default: each in turn)")
    add("--smoke", action="store_true", help="try the harness on a tiny model and short responses; saves nothing")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.steps < 0:
        parser.error("--rounds must be at least 1, and --steps at least 0")
    return arguments


def rows_of(name: str, setup: Setup, against: list[str] | None) -> list[Row]:
    rows = WORKLOADS[name](setup)
    chosen = [row for row in rows if not against or row.baseline_name in against]
    if not chosen:
        known = ", ".join(dict.fromkeys(row.baseline_name for row in rows if row.baseline)) or "nothing"
        raise BenchError(f"--against leaves no row of {name}, which is measured against {known}")
    return chosen


def measure(workloads: dict[str, list[Row]], setup: Setup, rounds: int, results: Path | None) -> list[report.Result]:
    """A trial that several workloads need runs once a round. Each result is saved as soon as it is complete."""
    measured: dict[Trial, list[Figures]] = defaultdict(list)
    latest: dict[str, report.Result] = {}
    for turn in range(1, rounds + 1):
        for name, rows in workloads.items():
            for trial in (trial for row in rows for trial in row.trials()):
                if len(measured[trial]) < min(turn, trial.most_rounds):
                    say(f"round {turn} of {rounds}, {name}: {trial}")
                    measured[trial].append(trial.run(setup))
                    say("  " + ", ".join(f"{key} {value:.4g}" for key, value in measured[trial][-1].items()))
            latest[name] = report.summarise(name, setup.dtype, rows, measured)
            if results:
                report.save(latest[name], results)
    return list(latest.values())


def main() -> int:
    arguments = parse_arguments()
    asked = arguments.workloads or ["step"]
    names = [name for name in WORKLOADS if name in asked or "all" in asked]
    setup = Setup(
        arguments.steps,
        arguments.prompts,
        arguments.trl_micro_batch,
        arguments.trl_cache,
        arguments.smoke,
        arguments.dtype,
        tuple(arguments.trl_precision or TRL_PRECISIONS),
    )
    try:
        workloads = {name: rows_of(name, setup, arguments.against) for name in names}
        is_whole = not arguments.smoke and not arguments.against
        results = measure(workloads, setup, arguments.rounds, arguments.results if is_whole else None)
        if "report" in asked:
            results = report.load(list(WORKLOADS), arguments.results)
    except BenchError as error:
        say(f"bench: {error}")
        return 1
    print(report.markdown(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
