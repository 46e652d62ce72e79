"""The examples, with their packages as they are installed, on a model that is right half the time."""

import json
import sys

import pytest

import scripted_model
from programs import ROOT, TROUPE, run
from runs import rows_of, serving
from scripted_model import END, chain

EXAMPLES = ROOT / "examples/agents"
VERIFIERS = ROOT / ".deps/verifiers/bin/python"


def train_example(folder, name, table, *overrides):
    """Returns the samples, of which some must have earned more than others."""
    model = scripted_model.save(folder / "model", table)
    (folder / "rows.jsonl").write_text(json.dumps({"prompt": "9-2", "label": "7"}) + "\n")
    places = [f"run.dir={folder / 'run'}", f"model.path={model}", f"data.train={folder / 'rows.jsonl'}"]
    sizes = ["run.steps=2", "rollout.prompts_per_step=1", "rollout.samples_per_prompt=8", "run.deterministic=true"]
    run(TROUPE, "train", EXAMPLES / f"{name}.yaml", *places, *sizes, *overrides)
    metrics = rows_of(folder, "metrics.jsonl")
    assert len(metrics) == 2
    assert max(row["policy/grad_norm"] for row in metrics) > 0
    return rows_of(folder, "samples.jsonl")


def python(key, script, program=sys.executable):
    return f"{key}.command=[{program}, {EXAMPLES / script}]"


def test_openai_agents(tmp_path):
    call = '{"name": "subtract", "arguments": {"a": 9, "b": 2}}'
    table = chain("<|assistant|>", "<tool_call>", call, "</tool_call>", END) | {ord("7"): {" 7": 0.5, " 8": 0.5}}
    for sample in train_example(tmp_path, "with_tools", table, python("environment", "with_tools.py")):
        assert [(turn["branch"], turn["given"]) for turn in sample["turns"]] == [(0, ""), (0, "<|tool|>7")]
        assert sample["reward"] == sample["response"].endswith(" 7")


@pytest.mark.skipif(not VERIFIERS.exists(), reason="scripts/test --peers installs verifiers")
def test_verifiers(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # It keeps its runtimes there.
    table = {"<|assistant|>": {" even": 0.5, " odd": 0.5}}
    for sample in train_example(
        tmp_path, "with_verifiers", table, python("environment", "with_verifiers.py", VERIFIERS)
    ):
        number = int("".join(filter(str.isdigit, sample["prompt"])))
        assert sample["reward"] == (sample["response"] == [" even", " odd"][number % 2])


def test_a_model_as_judge(tmp_path, monkeypatch):
    # This judge's prompt ends with the last word of the response.
    template = "{{ messages[-1].content }}"
    verdicts = {"fine": {"Yes": 0.9, "No": 0.1}, "poor": {"Yes": 0.2, "No": 0.8}}
    with serving(scripted_model.save(tmp_path / "judge", verdicts, template), tmp_path) as url:
        monkeypatch.setenv("JUDGE_URL", url + "/v1")
        table = {"<|assistant|>": {"fine": 0.5, "poor": 0.5}}
        for sample in train_example(tmp_path, "judge", table, python("reward", "judge.py")):
            assert sample["reward"] == pytest.approx(verdicts[sample["response"]]["Yes"], abs=1e-3)
