"""A whole `troupe train` step against GRPO computed in PyTorch from the samples that the run logged."""

import itertools
import sys

import pytest
import torch

from programs import json_lines, train_one_step
from reference import Checkpoint, assert_gradients_match, gradients_of, response_logprobs, total_norm
from revealed import REVEALING_OPTIMISER, revealed_gradients
from tiny_models import PROMPTS


def grpo_advantages(group):
    rewards = torch.tensor([-abs(len(sample["response"]) - 20) / 20 for sample in group], dtype=torch.float64)
    assert [sample["reward"] for sample in group] == pytest.approx(rewards.tolist())
    return ((rewards - rewards.mean()) / (rewards.std() + 1e-6)).tolist()


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(
    ("name", "sampling"),
    [
        ("llama-tied", {"temperature": 1.0}),
        ("qwen2", {"temperature": 1.3, "top_k": 40}),
        ("gpt2", {"temperature": 0.9}),
    ],
)
def test_a_step_applies_the_gradient_of_grpo(checkpoints, name, sampling, tmp_path):
    start = checkpoints(name)
    overrides = [f"rollout.{key}={value}" for key, value in sampling.items()]
    overrides += ["rollout.max_new_tokens=40", "policy.micro_batch_tokens=128", *REVEALING_OPTIMISER]
    folder = train_one_step(tmp_path, start.folder, PROMPTS, *overrides)
    samples = sorted(json_lines((folder / "samples.jsonl").read_text()), key=lambda sample: sample["row"])
    metrics = json_lines((folder / "metrics.jsonl").read_text())[-1]
    assert len(samples) == 4 * len(PROMPTS)

    logprobs, loss = [], 0.0
    for row, members in itertools.groupby(samples, key=lambda sample: sample["row"]):
        prompt, group = start.tokenizer.encode(PROMPTS[row]), list(members)
        for sample, advantage in zip(group, grpo_advantages(group), strict=True):
            assert sample["prompt_ids"] == prompt
            assert sample["advantages"] == pytest.approx([advantage] * len(sample["response_ids"]), abs=1e-5)
            current = response_logprobs(start.model, prompt, sample["response_ids"], **sampling)
            logprobs.append(current.detach())
            loss = loss - advantage * (current - current.detach()).exp().sum()
    tokens = sum(map(len, logprobs))
    expected = gradients_of(loss / tokens, start.model.named_parameters())

    start.assert_logprobs_match([sample["logprobs"] for sample in samples], logprobs)
    assert_gradients_match(revealed_gradients(start.model, Checkpoint(folder / "model").model), expected)
    assert metrics["tokens/trained"] == tokens
    assert metrics["policy/loss"] == pytest.approx(loss.item() / tokens, abs=1e-5)
    assert metrics["policy/grad_norm"] == pytest.approx(total_norm(expected), rel=1e-4)
    assert metrics["offpolicy/logprob_gap"] < 1e-4


def test_abstentions_leave_the_gradient_of_the_other_responses(checkpoints, tmp_path):
    start = checkpoints("llama-tied")
    (tmp_path / "score.py").write_text("import troupe_reward\ntroupe_reward.serve(lambda responses: [1, None, 0, 5])\n")
    reward = f"reward={{kind: command, command: [{sys.executable}, {tmp_path}/score.py]}}"
    folder = train_one_step(tmp_path, start.folder, PROMPTS, reward, "rollout.max_new_tokens=12", *REVEALING_OPTIMISER)
    samples = [sample for sample in json_lines((folder / "samples.jsonl").read_text()) if sample["reward"] is not None]
    assert len(samples) == 3 * len(PROMPTS)

    rewards, loss = torch.tensor([1.0, 0.0, 5.0]), 0.0
    for sample in samples:
        advantage = (sample["reward"] - rewards.mean()) / (rewards.std() + 1e-6)
        loss = loss - advantage * response_logprobs(start.model, sample["prompt_ids"], sample["response_ids"]).sum()
    tokens = sum(len(sample["response_ids"]) for sample in samples)
    expected = gradients_of(loss / tokens, start.model.named_parameters())
    assert_gradients_match(revealed_gradients(start.model, Checkpoint(folder / "model").model), expected)


def test_truncated_responses_count_in_the_baseline_but_not_in_the_loss(checkpoints, tmp_path):
    start = checkpoints("llama-tied")
    overrides = ["rollout.max_new_tokens=40", "algorithm.mask_truncated=true", *REVEALING_OPTIMISER]
    folder = train_one_step(tmp_path, start.folder, PROMPTS, *overrides)
    samples = json_lines((folder / "samples.jsonl").read_text())
    assert {sample["finish"] for sample in samples} == {"stop", "length"}

    loss, tokens = 0.0, 0
    for _, members in itertools.groupby(samples, key=lambda sample: sample["row"]):
        group = list(members)
        for sample, advantage in zip(group, grpo_advantages(group), strict=True):
            if sample["finish"] == "stop":
                loss -= advantage * response_logprobs(start.model, sample["prompt_ids"], sample["response_ids"]).sum()
                tokens += len(sample["response_ids"])
    expected = gradients_of(loss / tokens, start.model.named_parameters())
    assert_gradients_match(revealed_gradients(start.model, Checkpoint(folder / "model").model), expected)
