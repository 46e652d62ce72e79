"""Trains for real, prints each experiment's results as Markdown, and draws its curves. It goes on where it stopped."""

import argparse
import sys
from pathlib import Path

from harness.process import BenchError, say
from harness.setup import ROOT
from learning import agent, distill, ppo, reversal, staleness
from learning.runs import Experiment

EXPERIMENTS = {"reversal": reversal, "distill": distill, "agent": agent, "staleness": staleness, "ppo": ppo}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<12}{module.__doc__}" for name, module in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        prog="bench/learn",
        description=__doc__,
        epilog=f"experiments:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("experiments", nargs="+", metavar="EXPERIMENT", choices=EXPERIMENTS)
    add("--runs", type=Path, default=ROOT / "runs/learning", help="a folder for each experiment; delete it to repeat")
    add("--plots", type=Path, default=ROOT / "docs/plots", help="where the curves are drawn")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    try:
        for name in arguments.experiments:
            folder, plot = arguments.runs.resolve() / name, arguments.plots / f"{name}.svg"
            folder.mkdir(parents=True, exist_ok=True)
            header, *rows = EXPERIMENTS[name].conduct(Experiment(folder, plot))
            print("".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows]))
    except BenchError as error:
        say(f"bench: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
