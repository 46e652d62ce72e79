"""Multi-turn episodes, recomputed by transformers."""

import itertools
import json
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from programs import TROUPE, json_lines, run, train_one_step
from reference import response_logprobs
from tiny_models import PROMPTS

ENVIRONMENT = """
import troupe_environment

class Talk:
    def __init__(self, sample):
        self.sample, self.turns = sample, 0

    def init(self, messages):
        return [{"role": "system", "content": f"Actor {self.sample}."}, *messages]

    def step(self, action):
        self.turns += 1
        return {"observations": f"Cue {self.turns}: é", "reward": len(action) % 3, "done": self.turns == 3}

troupe_environment.serve(Talk)
"""

# At staleness 1, row r + 1 is first sampled under version r. After its first turn, an episode of row r waits for row r
# + 1 to start. Row r - 1 waits likewise, so version r cannot come before that first turn. The episode therefore spans
# two versions on a machine of any speed.
RELAY = """
import pathlib, time, troupe_environment

class Relay:
    def __init__(self, label, sample, options):
        self.row, self.sample, self.options, self.turns = int(label), sample, options, 0

    def step(self, action):
        self.turns += 1
        marks = pathlib.Path(self.options["marks"])
        (marks / f"{self.row}-{self.sample}").touch()
        while self.row + 1 < int(self.options["rows"]) and len(list(marks.glob(f"{self.row + 1}-*"))) < 2:
            time.sleep(0.01)
        return {"observations": "Go on.", "reward": self.sample, "done": self.turns == 2}

troupe_environment.serve(Relay)
"""


def sampled(sample, values):
    return torch.as_tensor(values)[torch.tensor(sample["mask"]).bool()]


def play(folder, checkpoint, *overrides):
    (folder / "talk.py").write_text(ENVIRONMENT)
    environment = {"kind": "command", "command": [sys.executable, str(folder / "talk.py")], "max_turn_tokens": 12}
    settings = [f"environment={json.dumps(environment)}", "data.chat_template=true", "rollout.max_new_tokens=180"]
    trained = train_one_step(folder, checkpoint.folder, PROMPTS[:2], *settings, *overrides)
    return json_lines((trained / "samples.jsonl").read_text()), json_lines((trained / "metrics.jsonl").read_text())


@pytest.mark.parametrize(("name", "top_k"), [("llama-tied", 0), ("gpt2", 20), ("smollm2", 0)])
def test_logprobs_and_observations_match_transformers(name, top_k, checkpoints, tmp_path):
    checkpoint = checkpoints(name)
    samples, (metrics,) = play(tmp_path, checkpoint, f"rollout.top_k={top_k}", "rollout.samples_per_prompt=2")
    assert metrics["episode/turns"] == 3
    assert metrics["offpolicy/logprob_gap"] < 1e-4
    assert metrics["tokens/trained"] == sum(sum(sample["mask"]) for sample in samples)

    with torch.no_grad():
        expected = [
            sampled(s, response_logprobs(checkpoint.model, s["prompt_ids"], s["response_ids"], top_k=top_k))
            for s in samples
        ]
    checkpoint.assert_logprobs_match([sampled(s, s["logprobs"]) for s in samples], expected)

    tokenizer = checkpoint.tokenizer
    for sample in samples:
        chat = [{"role": "system", "content": f"Actor {sample['sample']}."}]
        chat.append({"role": "user", "content": PROMPTS[sample["row"]]})
        runs = itertools.groupby(zip(sample["mask"], sample["response_ids"], strict=True), key=lambda pair: pair[0])
        turns = [[token for _, token in pairs] for is_sampled, pairs in runs if is_sampled]
        for number, turn in enumerate(turns[:-1], start=1):
            closed = checkpoint.pretrained and turn[-1] == tokenizer.eos_token_id
            chat.append({"role": "assistant", "content": tokenizer.decode(turn[:-1] if closed else turn)})
            chat.append({"role": "user", "content": f"Cue {number}: é"})
        before_last_turn = sample["prompt_ids"] + sample["response_ids"][: -len(turns[-1])]
        rendered = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        # The tiny models' generation prompt lacks the space that their finished messages have.
        assert tokenizer.decode(before_last_turn) == rendered.replace("[assistant] ", "[assistant]")


def test_episodes_that_span_versions_match_each_version(checkpoints, tmp_path):
    checkpoint, steps = checkpoints("llama-tied"), 5
    (tmp_path / "relay.py").write_text(RELAY)
    (tmp_path / "marks").mkdir()
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"prompt": PROMPTS[0], "label": row}) + "\n" for row in range(steps)))
    config = {
        "run": {"dir": "run", "steps": steps, "log_samples": "tokens"},
        "model": {"path": str(checkpoint.folder)},
        "data": {"train": rows.name, "shuffle": False, "chat_template": False},
        "environment": {
            "kind": "command",
            "command": [sys.executable, str(tmp_path / "relay.py")],
            "options": {"marks": str(tmp_path / "marks"), "rows": str(steps)},
            "concurrency": 4,
            "max_turn_tokens": 6,
        },
        "rollout": {
            "prompts_per_step": 1,
            "samples_per_prompt": 2,
            "max_new_tokens": 64,
            "max_staleness": 1,
            "kv_on_update": "recompute",
            "ignore_eos": True,
        },
        "policy": {"lr": 1e-3},
        "checkpoint": {"every": 1, "keep": steps},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    run(TROUPE, "train", tmp_path / "config.yaml")
    saved = [tmp_path / f"run/checkpoints/step-{version:06}" for version in range(1, steps)]
    models = [checkpoint.model, *map(AutoModelForCausalLM.from_pretrained, saved)]

    samples = json_lines((tmp_path / "run/samples.jsonl").read_text())
    spanning = [sample for sample in samples if 0 < sample["row"] < steps - 1]
    assert len(spanning) == 2 * (steps - 2)
    for sample in spanning:
        versions, row = sampled(sample, sample["versions"]), sample["row"]
        assert versions.tolist() == [row - 1] * 6 + [row] * 6
        for version in (row - 1, row):
            with torch.no_grad():
                expected = response_logprobs(models[version], sample["prompt_ids"], sample["response_ids"])
            error = (sampled(sample, sample["logprobs"]) - sampled(sample, expected)).abs()
            assert error[versions == version].max() <= 1e-4
            assert error[versions != version].max() > 1e-3
