"""GRPO on GSM8K, scored before and after on test problems with a strict and a lenient rule."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.process import BenchError, json_lines, run
from harness.setup import TROUPE, download_gsm8k
from learning.intervals import paired_change, share_of
from learning.plots import Panel, draw
from learning.runs import Experiment, Table, column

MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
INSTRUCTION = 'Let\'s think step by step and output the final answer after "####".'  # SkyRL's.
TEST_PROBLEMS = 200
NEW_TOKENS = 256
RULES = {"Strict": "strict", "Lenient": "last_number"}
REWARDS = [{"kind": "math", "answer": rule, "name": name.lower(), "weight": 0.5} for name, rule in RULES.items()]
SETTINGS = {
    "run": {"steps": 10},
    "data": {"train": "train.jsonl"},
    "reward": {"kind": REWARDS},
    "rollout": {"prompts_per_step": 8, "samples_per_prompt": 4, "max_new_tokens": NEW_TOKENS, "temperature": 0.8},
    "policy": {"lr": 5e-6},
    "checkpoint": {"every": 3, "keep": 1},
}


def problems(experiment: Experiment, split: str) -> list[dict[str, str]]:
    path = experiment.gsm8k / f"{split}.jsonl" if experiment.gsm8k else download_gsm8k(split, "--gsm8k")
    if not path.exists():
        raise BenchError(f"--gsm8k: {path} does not exist")
    rows = json_lines(path.read_text())
    return [{"prompt": f"{row['question']} {INSTRUCTION}", "label": row["answer"]} for row in rows]


def answer(model: str | Path, rows: list[dict[str, str]]) -> list[Any]:
    command: list[str | Path] = [TROUPE, "generate", "--model", model, "--temperature", "0"]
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
    metrics = experiment.train("run", config, [f"model.path={experiment.model}"])
    after = experiment.kept("after", lambda: answer(experiment.folder / "run/model", test))

    rewards = {name: [column(metrics, f"reward/{name.lower()}")] for name in RULES}
    lengths = {"Length": [column(metrics, "response/length_mean")]}
    draw(experiment.plot, [Panel("Step", "Training accuracy", rewards), Panel("Step", "Tokens a response", lengths)])

    scores = {name: [grade(own, test, rule) for own in (before, after)] for name, rule in RULES.items()}
    scores["Has `#### `"] = [["#### " in row["response"] for row in own] for own in (before, after)]
    scores["Cut off"] = [[row["finish"] == "length" for row in own] for own in (before, after)]
    rows = [[name, share_of(old), share_of(new), paired_change(old, new)] for name, (old, new) in scores.items()]
    return [["", "Before, %", "After, %", "Change"], *rows]
