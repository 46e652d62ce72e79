"""An agent learns to ask a compass for the way, and to read its answer."""

import json
import os
import signal
import subprocess

import pytest

import scripted_model
from programs import TROUPE, run
from runs import rows_of, wait_until, write_run
from scripted_model import END, chain

WAYS = ["north", "south", "east", "west"]
GUESS = dict.fromkeys(WAYS, 0.2)
COMPASS = (
    {"<|assistant|>": GUESS | {"<tool_call>": 0.2}}
    | chain("<tool_call>", '{"name": "compass", "arguments": {}}', "</tool_call>", END)
    | {f"Go {way.upper()}": GUESS for way in WAYS}
)
AGENT = """
pathlib.Path("pid").write_text(str(os.getpid()))

async def play(base_url, api_key, model, messages, label):
    create = connect(base_url, api_key).chat.completions.create
    tools = [{"type": "function", "function": {"name": "compass"}}]
    reply = (await create(model=model, messages=messages, tools=tools)).choices[0].message
    asked = bool(reply.tool_calls)
    if asked:
        messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": f"Go {label.upper()}"}]
        reply = (await create(model=model, messages=messages, tools=tools)).choices[0].message
    return {"reward": reply.content == label, "asked": asked}
"""
SETTINGS = ["rollout.prompts_per_step=4", "rollout.samples_per_prompt=8", "rollout.max_staleness=1", "policy.lr=0.03"]


@pytest.fixture
def config(tmp_path):
    return write_run(tmp_path, scripted_model.save(tmp_path / "model", COMPASS), AGENT, WAYS)


def test_it_learns_through_kills_of_the_agent_a_generator_and_the_trainer(tmp_path, config):
    def worker(role):
        workers = json.loads(run(TROUPE, "status", tmp_path / "run", "--json").stdout)["workers"]
        return next(each["pid"] for each in workers if each["role"] == role)

    def steps():
        return len(rows_of(tmp_path, "metrics.jsonl"))

    def advance(count):
        goal = steps() + count
        wait_until(lambda: steps() >= goal or training.poll() is not None)
        assert training.poll() is None

    cluster = ["cluster.launcher=local", "generator.workers=2", "checkpoint.every=2", "run.steps=100000"]
    with subprocess.Popen([TROUPE, "train", config, *SETTINGS, *cluster]) as training:
        try:
            for victim in (lambda: int((tmp_path / "pid").read_text()), lambda: worker("generator")):
                advance(3)
                os.kill(victim(), signal.SIGKILL)
            advance(3)
            os.kill(worker("policy"), signal.SIGKILL)
            advance(50)
            run(TROUPE, "control", tmp_path / "run", "stop")
            training.wait(300)
        finally:
            training.kill()
    metrics = rows_of(tmp_path, "metrics.jsonl")
    assert [row["step"] for row in metrics] == list(range(1, len(metrics) + 1))
    assert metrics[0]["reward/mean"] < 0.6
    for name in ("reward/mean", "episode/asked"):
        assert sum(row[name] for row in metrics[-5:]) / 5 > 0.7  # Guessing earns 0.25.
    samples = rows_of(tmp_path, "samples.jsonl")
    assert len(samples) == 32 * len(metrics)
    assert {sample["step"] - 1 - version for sample in samples for version in sample["versions"]} <= {0, 1}


def test_a_deterministic_run_resumes_to_the_same_samples(tmp_path, config):
    settings = [*SETTINGS, "run.deterministic=true", f"data.eval={tmp_path / 'rows.jsonl'}", "eval.every=2"]
    run(TROUPE, "train", config, *settings, "run.steps=4", "checkpoint.every=2", "checkpoint.best=null")
    whole = rows_of(tmp_path, "samples.jsonl")
    assert "eval/episode/asked" in rows_of(tmp_path, "metrics.jsonl")[-1]

    (tmp_path / "run/checkpoints/step-000004").rename(tmp_path / "later")
    saved = json.loads((tmp_path / "run/checkpoints/step-000002/loop.json").read_text())
    assert any("branches" in episode for group in saved["groups"] for episode in group.get("episodes", []))
    run(TROUPE, "train", config, "--resume", f"run.dir={tmp_path / 'run'}")
    assert rows_of(tmp_path, "samples.jsonl") == whole
