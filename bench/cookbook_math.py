"""Runs tinker-cookbook's math_rl recipe on its arithmetic task, and prints each step's share of right answers.

Usage: examples/tinker/run configs/serve.yaml -- .deps/tinker/bin/python bench/cookbook_math.py [SETTING=VALUE]...
The settings are the recipe's own.
"""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import chz
from tinker_cookbook.recipes.math_rl import train
from tinker_cookbook.utils import cost_estimation


def main() -> None:
    cost_estimation.load_model_pricing = lambda **_: None  # It would download the hosted service's price list.
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        model = ["model_name=HuggingFaceTB/SmolLM2-135M-Instruct", "renderer_name=role_colon"]
        settings = [*model, f"base_url={os.environ['TINKER_BASE_URL']}", f"log_path={log}", *sys.argv[1:]]
        with contextlib.redirect_stdout(sys.stderr):
            asyncio.run(train.cli_main(chz.entrypoint(train.CLIConfig, argv=settings)))
        for row in map(json.loads, (log / "metrics.jsonl").read_text().splitlines()):
            if "env/all/correct" in row:
                print(f"step {row['step']}: {row['env/all/correct']:.3f}")


if __name__ == "__main__":
    main()
