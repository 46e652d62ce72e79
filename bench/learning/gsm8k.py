"""GRPO on GSM8K, scored before and after on test problems with a strict and a lenient rule."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.process import BenchError, json_lines, run
from harness.setup import TROUPE, download_gsm8k
from learning.intervals import paired_change, share_of
from learning.plots import Panel, draw
from learning.runs import Experiment, Table, column

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
INSTRUCTION = 'Let\'s think step by step and output the final answer after "####".'  # SkyRL's.
TEST_PROBLEMS = 200
NEW_TOKENS = 256
RULES = {"Strict": "strict", "Lenient": "last_number"}
FORMAT = "#### -?[0-9]"
REWARDS = [
    *({"kind": "math", "answer": rule, "name": name.lower(), "weight": 0.4} for name, rule in RULES.items()),
    {"kind": "regex", "pattern": FORMAT, "name": "format", "weight": 0.2},
]
WARM_UP = ["run.steps=6", "policy.lr=3e-4"]
# LoRA and int8 bring the whole experiment within two hours on two cores.
SETTINGS = {
    "run": {"steps": 10},
    "model": {"lora": {"rank": 32}},
    "data": {"train": "train.jsonl"},
    "reward": {"kind": REWARDS},
    "rollout": {
        "prompts_per_step": 6,
        "samples_per_prompt": 4,
        "max_new_tokens": NEW_TOKENS,
        "temperature": 0.8,
        "max_staleness": 0,
    },
    "generator": {"quantization": "int8"},
    "policy": {"lr": 2e-3, "micro_batch_tokens": 1024},
    "checkpoint": {"every": 1, "keep": 1},
}


def problems(experiment: Experiment, split: str) -> list[dict[str, str]]:
    path = experiment.gsm8k / f"{split}.jsonl" if experiment.gsm8k else download_gsm8k(split, "--gsm8k")
    if not path.exists():
        raise BenchError(f"--gsm8k: {path} does not exist")
    rows = json_lines(path.read_text())
    return [{"prompt": f"{row['question']} {INSTRUCTION}", "label": row["answer"]} for row in rows]


def answer(model: str | Path, rows: list[dict[str, str]]) -> list[Any]:
    command: list[str | Path] = [TROUPE, "generate", "--model", model, "--temperature", "0", "--quantization", "int8"]
    return json_lines(run([*command, "--max-new-tokens", str(NEW_TOKENS)], *rows).output)


def grade(answers: list[Any], rows: list[dict[str, str]], rule: str) -> list[bool]:
    cases = [{"response": own["response"], "label": row["label"]} for own, row in zip(answers, rows, strict=True)]
    return [verdict["correct"] for verdict in json_lines(run([TROUPE, "grade", "--answer", rule], *cases).output)]


def conduct(experiment: Experiment) -> Table:
    experiment = replace(experiment, folder=experiment.folder / Path(experiment.model).name)
    experiment.folder.mkdir(exist_ok=True)
    config, test = experiment.folder / "config.yaml", problems(experiment, "test")[:TEST_PROBLEMS]
    config.write_text(json.dumps(SETTINGS))
    config.with_name("train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in problems(experiment, "train")))

    before = experiment.kept("before", lambda: answer(experiment.model, test))
    model = f"model.path={experiment.model}"
    experiment.kept("warm-up", lambda: experiment.go_on("run", config, [model, *WARM_UP]))
    metrics = experiment.train("run", config, [model])
    after = experiment.kept("after", lambda: answer(experiment.folder / "run/adapter", test))

    rewards = {name: [column(metrics, f"reward/{name.lower()}")] for name in [*RULES, "Format"]}
    lengths = {"Length": [column(metrics, "response/length_mean")]}
    panels = [Panel("Step", "Share of training responses", rewards), Panel("Step", "Tokens a response", lengths)]
    draw(experiment.plot, panels)

    scores = {name: [grade(own, test, rule) for own in (before, after)] for name, rule in RULES.items()}
    scores["Format"] = [[bool(re.search(FORMAT, row["response"])) for row in own] for own in (before, after)]
    scores["Cut off"] = [[row["finish"] == "length" for row in own] for own in (before, after)]
    rows = [[name, share_of(old), share_of(new), paired_change(old, new)] for name, (old, new) in scores.items()]
    return [["", "Before, %", "After, %", "Change"], *rows]
