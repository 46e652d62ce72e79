"""Servers and runs of the real program, on models that follow a script."""

import contextlib
import json
import subprocess
import sys
import textwrap
import time

from programs import TROUPE, json_lines, run
from scripted_model import END, chain

CALL = '{"name": "add", "arguments": {"b": 2.0, "a": 1}}'
WORDS = [f" word{letter}" for letter in "ABCDEFGHIJKL"]
# It thinks and calls a tool, and then answers the result. A completion of "Count" has many tokens, one of "Accent" a
# character in two tokens, and one of "Toss" is random.
TALK = (
    chain("<|assistant|>", "<think>", "Hmm.", "</think>", "Let me see.", "<tool_call>", CALL, "</tool_call>", END)
    | chain("three", "It is 3.", END)
    | chain("Count", *WORDS, END)
    | chain("Accent", 0xC3, 0xA9, 0xC3)
    | {"Toss": {" heads": 0.75, " tails": 0.25}}
)
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}]
QUESTION = [{"role": "user", "content": "Add."}]

PRELUDE = f"""
import asyncio, functools, http.client, json, os, pathlib, time
import troupe_agent
TOOLS, QUESTION = {TOOLS!r}, {QUESTION!r}

@functools.cache
def shared_client():
    import openai  # It is slow to import, and most processes never play.
    return openai.AsyncOpenAI()

def connect(base_url, api_key):
    return shared_client().with_options(base_url=base_url, api_key=api_key)

def toss(base_url, api_key):
    connection = http.client.HTTPConnection(base_url.split("/")[2])
    body = json.dumps(dict(model="", prompt="Toss"))
    connection.request("POST", "/v1/completions", body, dict(Authorization="Bearer " + api_key))
    assert connection.getresponse().status == 200

def first_time(name):
    try:
        pathlib.Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def serving(model, folder, *overrides):
    """Gives the server's address."""
    config = folder / "serve.yaml"
    config.write_text(json.dumps({"run": {"dir": "served"}, "model": {"path": str(model)}, "serve": {"port": 0}}))
    with subprocess.Popen([TROUPE, "serve", config, *overrides], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
    assert server.returncode == 0


def write_run(folder, model, agent, labels=("3",)):
    """`agent` defines `play`. Returns the config."""
    (folder / "agent.py").write_text(PRELUDE + textwrap.dedent(agent) + "\ntroupe_agent.serve(play)\n")
    (folder / "rows.jsonl").write_text("".join(json.dumps({"prompt": "Add.", "label": x}) + "\n" for x in labels))
    config = {
        "run": {"dir": "run", "steps": 1, "log_samples": "tokens"},
        "model": {"path": str(model)},
        "data": {"train": "rows.jsonl"},
        "environment": {"kind": "agent", "command": [sys.executable, "agent.py"]},
        "rollout": {"prompts_per_step": 1, "samples_per_prompt": 2, "max_staleness": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder / "config.yaml"


def rows_of(folder, name):
    """The whole lines of a run's file, which may still be growing."""
    path = folder / "run" / name
    return json_lines(path.read_text().rpartition("\n")[0]) if path.exists() else []


def train(folder, model, agent, *overrides, labels=("3",)):
    """Returns the samples and the metrics."""
    run(TROUPE, "train", write_run(folder, model, agent, labels), *overrides)
    return rows_of(folder, "samples.jsonl"), rows_of(folder, "metrics.jsonl")


def failure_of(folder, model, agent, *overrides):
    return run(TROUPE, "train", write_run(folder, model, agent), *overrides, status=1).stderr
