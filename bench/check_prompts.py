"""Times `troupe check` on many word problems of GSM8K's size, and reports its peak memory."""

import argparse
import json
import random
import tempfile
from pathlib import Path

from harness.process import run

ROOT = Path(__file__).resolve().parents[1]
THINGS = ["apples", "marbles", "tickets", "notebooks", "seashells", "cupcakes", "postcards", "tomato plants"]


def invented_row(rng: random.Random) -> dict[str, str]:
    name = "".join(rng.choice("bdklmnrst") + rng.choice("aeiou") for _ in range(3)).title()
    things, counts = rng.choice(THINGS), [rng.randrange(2, 999) for _ in range(rng.randrange(2, 6))]
    days = " ".join(
        f"On day {day + 1}, {name} buys {count} more {things} at the market." for day, count in enumerate(counts)
    )
    steps = "".join(
        f"After day {day} there are {sum(counts[:day])} {things} in {name}'s collection at home.\n"
        for day in range(1, len(counts) + 1)
    )
    return {
        "question": f"{days} How many {things} does {name} have in the end?",
        "answer": f"{steps}#### {sum(counts)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--like", type=Path, help="repeat the rows of this file, such as GSM8K's train.jsonl")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--train", action="store_true", help="take one short training step instead")
    arguments = parser.parse_args()

    rng = random.Random(0)
    invented = (json.dumps(invented_row(rng)).encode() for _ in range(50_000))
    lines = arguments.like.read_bytes().splitlines() if arguments.like else list(invented)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "rows.jsonl").open("wb") as rows:
            rows.writelines(lines[index % len(lines)] + b"\n" for index in range(arguments.rows))
        data = {"train": "rows.jsonl", "prompt_key": "question", "label_key": "answer"}
        config = {"run": {"dir": "run"}, "model": {"path": arguments.model}, "data": data}
        short = ["run.steps=1", "rollout.max_new_tokens=2", "rollout.prompts_per_step=1", "data.shuffle=false"]
        command = (
            ["train", str(folder / "config.yaml"), *short]
            if arguments.train
            else ["check", str(folder / "config.yaml")]
        )
        (folder / "config.yaml").write_text(json.dumps(config))
        finished = run([arguments.program, *command])
    print(*(line for line in finished.output.splitlines() if line.startswith("data.train")))
    print(f"{finished.seconds:.1f} s, peak memory {finished.peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
