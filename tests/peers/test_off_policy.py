"""A step on stale samples, under score centering, DPPO and M2PO, against TRL and the papers' formulas."""

from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from trl import AsyncGRPOConfig
from trl.trainer import async_grpo_trainer

from programs import json_lines, train_one_step
from reference import Checkpoint, assert_gradients_match, gradients_of, response_logits
from revealed import revealed_gradients, revealing_optimiser
from tiny_models import PROMPTS

RATE = 1.0  # The first step takes the policy well away from the sampler.
HEAD = 8
MICRO_BATCHES = ["policy.micro_batch_tokens=30"]
TWO_WORKERS = ["cluster.launcher=local", "policy.workers=2"]
TENSOR_PARALLEL = [*TWO_WORKERS, "policy.tensor_parallel=2"]


@dataclass
class StaleStep:
    """Step 2 of a run, with a row for each token. Its early tokens were sampled by the starting model."""

    policy: torch.Tensor
    sampler: torch.Tensor
    ids: torch.Tensor
    advantages: torch.Tensor
    metrics: dict
    before: Checkpoint
    after: Checkpoint

    def sampled(self, logprobs):
        return logprobs.gather(1, self.ids[:, None])[:, 0]

    def assert_trained_by(self, loss):
        expected = gradients_of(loss, self.before.model.named_parameters())
        assert_gradients_match(revealed_gradients(self.before.model, self.after.model, RATE), expected)
        assert self.metrics["policy/loss"] == pytest.approx(loss.item(), abs=1e-4)


def stale_step(start, tmp_path, *overrides, **sampling):
    stale = ["run.steps=2", "run.deterministic=true", "rollout.max_staleness=1", "checkpoint.every=1"]
    stale += [f"rollout.{key}={value}" for key, value in sampling.items()]
    folder = train_one_step(tmp_path, start.folder, PROMPTS, *stale, *revealing_optimiser(RATE), *overrides)
    before = Checkpoint(folder / "checkpoints/step-000001")
    policy, sampler, ids, advantages = [], [], [], []
    for sample in json_lines((folder / "samples.jsonl").read_text()):
        if sample["step"] != 2:
            continue
        tokens = sample["prompt_ids"], sample["response_ids"]
        is_old = torch.tensor(sample["versions"])[:, None] == 0
        by_version = [response_logits(each.model, *tokens, **sampling).detach() for each in (start, before)]
        sampler.append(torch.where(is_old, *by_version).log_softmax(-1))
        logits = response_logits(before.model, *tokens, temperature=sampling.get("temperature", 1.0))
        policy.append(logits.masked_fill(sampler[-1].isneginf(), -torch.inf).log_softmax(-1))
        ids += sample["response_ids"]
        advantages += sample["advantages"]
    metrics = json_lines((folder / "metrics.jsonl").read_text())[-1]
    assert metrics["offpolicy/logprob_gap"] > 0.1
    tensors = torch.cat(policy), torch.cat(sampler), torch.tensor(ids), torch.tensor(advantages)
    return StaleStep(*tensors, metrics, before, Checkpoint(folder / "model"))


def loss_of_trl(step):
    """AsyncGRPOTrainer's own loss. The trainer needs a vLLM server, so only its settings are real."""
    count, head = len(step.ids), step.sampler.topk(HEAD)
    everywhere, total = torch.ones(1, count, dtype=torch.long), torch.tensor([float(count)])
    inputs = dict.fromkeys(["attention_mask", "input_ids", "position_ids", "shift_labels"], everywhere)
    inputs |= dict.fromkeys(["global_n_tokens", "global_n_forward_tokens", "mean_seq_len"], total)
    inputs |= {
        "token_index": torch.arange(count),
        "segment_id": torch.zeros(count, dtype=torch.long),
        "sampling_mask_counts": 0 * everywhere,
        "old_log_probs": step.sampled(step.sampler),
        "advantages": step.advantages,
        "sampler_ids": head.indices[None],
        "sampler_log_probs": head.values[None],
    }
    settings = AsyncGRPOConfig(use_cpu=True, bf16=False)
    assert (settings.score_centering, settings.num_sampler_logprobs) == (True, HEAD)
    trainer = mock.MagicMock(args=settings, aux_loss_enabled=False, epsilon_low=0.2, epsilon_high=0.2)
    trainer.accelerator = SimpleNamespace(num_processes=1, reduce=lambda sums, **_: sums, gather=lambda own: own)
    scores = step.policy.gather(1, head.indices)[None]
    outputs = SimpleNamespace(log_probs=step.sampled(step.policy), entropy=everywhere.float(), score_log_probs=scores)
    with mock.patch.object(async_grpo_trainer, "unpad_tree", return_value={}):
        return async_grpo_trainer.AsyncGRPOTrainer.compute_loss(trainer, lambda **_: outputs, inputs)


@pytest.mark.parametrize("layout", [MICRO_BATCHES, TWO_WORKERS, TENSOR_PARALLEL], ids=["micro", "data", "tensor"])
def test_score_centering_matches_trl(checkpoints, tmp_path, layout):
    as_in_trl = "algorithm={loss: cispo, correction: {kind: mask, floor: 0.5, cap: 5, center: true}}"
    step = stale_step(checkpoints("qwen3"), tmp_path, as_in_trl, *layout)
    assert 0 < step.metrics["offpolicy/capped_fraction"] < 1
    step.assert_trained_by(loss_of_trl(step))


@pytest.mark.parametrize(
    ("kind", "weigh", "sampling"),
    [
        ("token", lambda ratio: ratio.clamp(max=2), {"temperature": 1.3}),
        ("token", lambda ratio: ratio.clamp(max=2), {"top_k": 20}),
        ("none", torch.ones_like, {}),
    ],
)
def test_score_centering_follows_its_formula(checkpoints, tmp_path, kind, weigh, sampling):
    algorithm = f"algorithm={{loss: cispo, correction: {{kind: {kind}, center: true}}}}"
    step = stale_step(checkpoints("llama-tied"), tmp_path, algorithm, **sampling)
    head = step.sampler.topk(HEAD)
    logprobs, scores = step.sampled(step.policy), step.policy.gather(1, head.indices)
    p, q = scores.detach().exp(), head.values.exp()
    tail = (1 - q.sum(1, keepdim=True)) / (1 - p.sum(1, keepdim=True))
    centre = ((q * weigh(p / q) - tail * weigh(1 / tail) * p) * scores).sum(1)
    weights = weigh((logprobs.detach() - step.sampled(step.sampler)).exp())
    step.assert_trained_by((-step.advantages * (weights * logprobs - centre)).mean())


def test_dppo_follows_its_formula(checkpoints, tmp_path):
    algorithm = "algorithm={loss: dppo, clip_low: 0.004, clip_high: 0.002}"
    step = stale_step(checkpoints("llama-tied"), tmp_path, algorithm, *MICRO_BATCHES)
    p, q = step.sampled(step.policy).exp(), step.sampled(step.sampler).exp()
    dropped = ((step.advantages > 0) & (p - q > 0.002)) | ((step.advantages < 0) & (q - p > 0.004))
    assert dropped.any()
    step.assert_trained_by((-step.advantages * p / q * ~dropped).mean())


@pytest.mark.parametrize("layout", [MICRO_BATCHES, TWO_WORKERS], ids=["micro", "data"])
def test_m2po_follows_its_formula(checkpoints, tmp_path, layout):
    step = stale_step(checkpoints("llama-tied"), tmp_path, "algorithm.loss=m2po", *layout)
    log_ratios = step.sampled(step.policy) - step.sampled(step.sampler)
    moments, kept = log_ratios.detach().square(), torch.ones(len(log_ratios), dtype=torch.bool)
    while moments[kept].mean() > 0.04:
        kept[(moments * kept).argmax()] = False
    assert not kept.all()
    step.assert_trained_by((-step.advantages * log_ratios.exp() * kept).mean())
