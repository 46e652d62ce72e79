"""`troupe generate` against transformers."""

import copy

import pytest
import torch

from programs import generate
from reference import response_logprobs
from tiny_models import PROMPTS, STOP_IDS

pytestmark = pytest.mark.usefixtures("both_paths")


@torch.no_grad()
def assert_replies_are_scored_alike(checkpoint, prompts, replies, **sampling):
    def scored_by(model):
        return [
            response_logprobs(model, checkpoint.tokenizer.encode(prompt), reply["response_ids"], **sampling).float()
            for prompt, reply in zip(prompts, replies, strict=True)
        ]

    actual, expected = [torch.tensor(reply["logprobs"]) for reply in replies], scored_by(checkpoint.model)
    if "linear_attention" in (getattr(checkpoint.model.config, "layer_types", None) or ()):
        # Delta layers amplify rounding so much that transformers in fp32 and in fp64 differ by more than the
        # tolerance. Whatever lies between the two is as right as either.
        wide = copy.deepcopy(checkpoint.model).double()
        wide.set_experts_implementation("eager")
        expected = [
            ours.clamp(one.minimum(other), one.maximum(other))
            for ours, one, other in zip(actual, expected, scored_by(wide), strict=True)
        ]
    checkpoint.assert_logprobs_match(actual, expected)


def test_greedy_ids_are_equal(checkpoint):
    prompts, length = (PROMPTS[1:3], 12) if checkpoint.pretrained else (PROMPTS, 70)
    replies = generate(checkpoint.folder, prompts, temperature=0, max_new_tokens=length)
    for prompt, reply in zip(prompts, replies, strict=True):
        ids = torch.tensor([checkpoint.tokenizer.encode(prompt)])
        expected = checkpoint.model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=length, pad_token_id=0
        )
        assert reply["response_ids"] == expected[0, ids.size(1) :].tolist()
    assert_replies_are_scored_alike(checkpoint, prompts, replies)


def test_sampled_logprobs_match(checkpoint):
    prompts, length = (PROMPTS, 20) if checkpoint.pretrained else (PROMPTS * 5, 70)
    replies = generate(checkpoint.folder, prompts, temperature=0.8, max_new_tokens=length)
    assert_replies_are_scored_alike(checkpoint, prompts, replies, temperature=0.8)


def test_sampled_logprobs_of_a_variant_match(variant):
    replies = generate(variant.folder, PROMPTS * 2, temperature=0.8, max_new_tokens=70)
    assert_replies_are_scored_alike(variant, PROMPTS * 2, replies, temperature=0.8)


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 1.5, "top_k": 7},
        {"temperature": 1.0, "top_p": 0.6},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.8},
    ],
    ids=["top-k", "top-p", "both"],
)
def test_logprobs_are_renormalised_over_the_kept_tokens(checkpoints, sampling):
    checkpoint, prompts = checkpoints("qwen2"), PROMPTS * 2
    replies = generate(checkpoint.folder, prompts, max_new_tokens=16, **sampling)
    assert_replies_are_scored_alike(checkpoint, prompts, replies, **sampling)


def test_tokens_are_drawn_with_the_models_probabilities(checkpoints):
    checkpoint, draws, kept = checkpoints("gpt2"), 2000, 8
    replies = generate(checkpoint.folder, [PROMPTS[1]] * draws, temperature=0.6, top_k=kept, max_new_tokens=1)
    with torch.no_grad():
        best = checkpoint.model(torch.tensor([checkpoint.tokenizer.encode(PROMPTS[1])])).logits[0, -1].topk(kept)
    expected = (best.values / 0.6).softmax(-1) * draws
    counts = (torch.tensor([reply["response_ids"] for reply in replies]) == best.indices).sum(0)
    assert counts.sum() == draws
    assert ((counts - expected).square() / expected).sum() < 29.9  # Chi-squared, 7 degrees of freedom, p = 1e-4.


def test_every_declared_stop_id_ends_a_response(checkpoints):
    replies = generate(checkpoints("qwen2").folder, PROMPTS * 40, temperature=3, max_new_tokens=60)
    for reply in replies:
        *body, last = reply["response_ids"]
        assert not set(body) & set(STOP_IDS)
        assert reply["finish"] == ("stop" if last in STOP_IDS else "length")
    assert {reply["response_ids"][-1] for reply in replies if reply["finish"] == "stop"} == set(STOP_IDS)
