"""Multi-turn episodes, recomputed by transformers."""

import itertools
import json
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from programs import ROOT, TROUPE, json_lines, run, train_one_step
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


def test_episodes_that_span_versions_match_each_version(tmp_path):
    folder = tmp_path / "run"
    settings = ["run.steps=12", "run.log_samples=tokens", "checkpoint={every: 1, keep: 12}", "reward.kind=length"]
    settings += ["environment.max_turns=8", "rollout={max_new_tokens: 48, kv_on_update: recompute, ignore_eos: true}"]
    settings += ["rollout={prompts_per_step: 2, samples_per_prompt: 8}", "environment.concurrency=24"]
    run(TROUPE, "train", ROOT / "configs/calculator.yaml", f"run.dir={folder}", *settings)
    models = {v: AutoModelForCausalLM.from_pretrained(folder / f"checkpoints/step-{v:06}") for v in range(1, 12)}

    spanning = 0
    for sample in json_lines((folder / "samples.jsonl").read_text()):
        versions = sampled(sample, sample["versions"])
        spanning += 0 in sample["mask"] and 0 < versions[0] < versions[-1]
        for version in set(versions.tolist()) - {0}:
            with torch.no_grad():
                expected = response_logprobs(models[version], sample["prompt_ids"], sample["response_ids"])
            error = (sampled(sample, sample["logprobs"]) - sampled(sample, expected))[versions == version]
            assert error.abs().max() <= 1e-4
    assert spanning > 0
