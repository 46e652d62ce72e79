"""Other people's tools read what a run leaves in its folder."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification, AutoTokenizer
from wandb.proto.wandb_internal_pb2 import Record

from programs import ROOT, TROUPE, json_lines, run, train_one_step
from tiny_models import PROMPTS


def train(folder, steps):
    settings = [f"run.dir={folder}", f"run.steps={steps}", "checkpoint={every: 3, best: null}", "eval.every=2"]
    run(TROUPE, "train", ROOT / "configs/tiny.yaml", *settings, "--resume")
    return json_lines((folder / "metrics.jsonl").read_text())


def test_tensorboard_reads_each_step_once_after_a_rewind(tmp_path):
    folder = tmp_path / "run"
    train(folder, 6)
    shutil.rmtree(folder / "checkpoints/step-000006")
    rows = train(folder, 140)

    events = EventAccumulator(str(folder / "tensorboard"), size_guidance={"scalars": 0}, purge_orphaned_data=False)
    events.Reload()
    names = {name for row in rows for name in row} - {"step"}
    assert set(events.Tags()["scalars"]) == names
    for name in names:
        expected = [row for row in rows if name in row]
        assert [event.step for event in events.Scalars(name)] == [row["step"] for row in expected]
        assert [event.value for event in events.Scalars(name)] == pytest.approx([row[name] for row in expected])
    times = [event.wall_time for event in events.Scalars("reward/mean")]
    assert times == sorted(times)
    assert 0 <= time.time() - times[0] < 3600


def wandb_records(file):
    """The file is a LevelDB log after a header of 7 bytes: blocks of 32 KiB, with records cut to fit."""
    data, offset, parts = file.read_bytes(), 7, b""
    while offset + 7 <= len(data):
        if (room := -offset % 32768) < 7:
            offset += room
        length, kind = int.from_bytes(data[offset + 4 : offset + 6], "little"), data[offset + 6]
        parts += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_records_a_run_through_a_rewind(tmp_path):
    folder = tmp_path / "run"
    first = train(folder, 6)
    shutil.rmtree(folder / "checkpoints/step-000006")
    # The run now looks as if it had been killed after step 6.
    status = folder / "status.json"
    status.write_text(status.read_text().replace('"done"', '"running"'))

    places = {f"WANDB_{name}DIR": str(tmp_path) for name in ["", "CACHE_", "CONFIG_", "DATA_"]}
    environment = os.environ | places | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    command = [sys.executable, ROOT / "scripts/follow_wandb.py", folder, "--wait", "600"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as follower:
        try:
            assert any("up to step 6" in line for line in follower.stderr)
            second = train(folder, 8)
            follower.communicate(timeout=600)
        finally:
            follower.kill()
    assert follower.returncode == 0

    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(file))
    history = [values_of(record.history.item) for record in records if record.HasField("history")]
    logged = [{name: value for name, value in row.items() if not name.startswith("_")} for row in history]
    assert logged == first + second[3:]
    started = next(record.run for record in records if record.HasField("run"))
    assert started.display_name == "run"
    assert values_of(started.config.update)["policy"]["eps"] == 1e-8
    assert "options" not in values_of(started.config.update)["policy"]
    assert {"env", "setup", "ssh_options", "slurm_options"}.isdisjoint(values_of(started.config.update)["cluster"])


def test_run_wandb_sends_every_row_under_one_id(tmp_path, monkeypatch):
    for name in ["", "CACHE_", "CONFIG_", "DATA_"]:
        monkeypatch.setenv(f"WANDB_{name}DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("TROUPE_PYTHON", sys.executable)
    command = [TROUPE, "train", ROOT / "configs/tiny.yaml", f"run.dir={tmp_path / 'run'}", "run.wandb=true", "--resume"]
    for steps in (2, 4):
        assert "W&B may lack" not in run(*command, f"run.steps={steps}").stderr
    first, second = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert first.name == second.name
    history = [values_of(record.history.item) for record in wandb_records(second) if record.HasField("history")]
    assert [row["step"] for row in history] == [1, 2, 3, 4]

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setenv("TROUPE_PYTHON", str(tmp_path / "bare/bin/python"))
    assert "has no wandb" in run(*command, status=2).stderr


@pytest.mark.parametrize("family", ["llama-tied", "gpt2"])
def test_transformers_loads_a_checkpoint_as_the_model_that_was_exported(family, checkpoints, tmp_path):
    source = checkpoints(family)
    folder = train_one_step(tmp_path, source.folder, PROMPTS[:2], "policy.lr=1e-2")
    saved, report = AutoModelForCausalLM.from_pretrained(folder / "checkpoints/step-000001", output_loading_info=True)
    assert not any(report.values()), report
    exported = AutoModelForCausalLM.from_pretrained(folder / "model")
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), rtol=0, atol=0)
    assert not torch.equal(saved.lm_head.weight, source.model.lm_head.weight)
    tokenizer = AutoTokenizer.from_pretrained(folder / "checkpoints/step-000001")
    assert tokenizer.encode(PROMPTS[2]) == source.tokenizer.encode(PROMPTS[2])


def test_transformers_loads_a_critic_as_a_token_classifier(checkpoints, tmp_path):
    folder = train_one_step(tmp_path, checkpoints("llama-tied").folder, PROMPTS[:2], "algorithm.advantage=gae")
    critic = folder / "checkpoints/step-000001/critic"
    model, report = AutoModelForTokenClassification.from_pretrained(critic, output_loading_info=True)
    assert not any(report.values()), report
    assert model(torch.tensor([[1, 2, 3]])).logits.shape == (1, 3, 1)
