"""Runs the built programs as a user would."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TROUPE = Path(os.environ.get("TROUPE_PROGRAM", ROOT / "build/troupe")).resolve()
GRADIENT_PROBE = TROUPE.parent / "tests/peers/gradient_probe"


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def run(*command, rows=(), status=0):
    result = subprocess.run(
        [str(part) for part in command],
        input="".join(json.dumps(row) + "\n" for row in rows),
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return result


def generate(model, prompts, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    rows = [{"prompt": prompt} for prompt in prompts]
    replies = json_lines(run(TROUPE, "generate", "--model", model, "--no-chat-template", *flags, rows=rows).stdout)
    assert len(replies) == len(prompts)
    return replies


def train_one_step(folder, model, prompts, *overrides):
    """Trains with the length reward, and returns the run folder."""
    data = folder / "prompts.jsonl"
    data.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    config = {
        "run": {"dir": str(folder / "run"), "steps": 1, "log_samples": "tokens"},
        "model": {"path": str(model)},
        "data": {"train": str(data), "chat_template": False},
        "reward": {"kind": "length"},
        "rollout": {"prompts_per_step": len(prompts), "samples_per_prompt": 4, "max_new_tokens": 8, "max_staleness": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    run(TROUPE, "train", folder / "config.yaml", *overrides)
    return folder / "run"
