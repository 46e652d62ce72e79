"""The training engine's outputs and gradients against PyTorch's, however a step's batch is split."""

import functools
import json
import math
import random
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from programs import GRADIENT_PROBE, run
from reference import assert_gradients_match, chosen_logprobs, gradients_of, predicting_positions, response_logits
from tiny_models import PROMPTS

pytestmark = pytest.mark.usefixtures("both_paths")

TEMPERATURE = 0.8
TINY_LENGTHS = [[1, 9, 33], [5], [70, 2, 17, 17], [3, 12]]  # Response lengths, for each prompt.
PRETRAINED_LENGTHS = [[1, 6], [11, 4]]


@dataclass
class Step:
    """A batch, with PyTorch's results for it."""

    groups: list
    outputs: list
    loss: float
    gradients: dict


def whole(groups):
    return [groups]


def by_response(groups):
    return [[group | {"responses": [response]}] for group in groups for response in group["responses"]]


SPLITS = {
    "whole": (whole, {}),
    "micro-batches": (whole, {"micro_batch_tokens": 64}),
    "each response alone": (whole, {"micro_batch_tokens": 1}),
    "several calls": (by_response, {}),
    "recomputed": (whole, {"recompute_activations": True, "micro_batch_tokens": 100}),
}


def offset(values, choices, rng):
    """The choices lie on both sides of each clip bound and far from it, so that rounding cannot pick the side."""
    return values.detach() + torch.tensor(rng.choices(choices, k=len(values)))


def policy_terms(model, prompt, response, rng, kept, softmax_type):
    """Decoupled PPO with the default bounds. Returns the outputs, each token's loss and the loss's inputs."""
    tokens = response["tokens"]
    logits = response_logits(model, prompt, tokens, TEMPERATURE)
    if kept:
        response["kept"] = [sorted({token, *rng.sample(range(logits.size(1)), kept)}) for token in tokens]
        allowed = torch.zeros_like(logits, dtype=torch.bool)
        for position, ids in enumerate(response["kept"]):
            allowed[position, ids] = True
        logits = logits.masked_fill(~allowed, -math.inf)
    logprobs = chosen_logprobs(logits.to(softmax_type), tokens).float()
    proximal = offset(logprobs, [-0.5, -0.1, 0.0, 0.1, 0.5], rng)
    sampler = offset(proximal, [-1.0, -0.2, 0.0, 0.3], rng)
    advantages = torch.tensor([rng.gauss(0, 1) for _ in tokens])
    ratio = (logprobs - proximal).exp()
    clipped = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(0.8, 1.2))
    columns = {"advantages": advantages, "proximal_logprobs": proximal, "sampler_logprobs": sampler}
    return logprobs, (proximal - sampler).exp().clamp(max=2.0) * clipped, columns


def critic_terms(model, head, prompt, response, rng):
    hidden = model.base_model(torch.tensor([prompt + response["tokens"]])).last_hidden_state
    values = head(predicting_positions(hidden, prompt)).squeeze(-1)
    old = offset(values, [-1.0, -0.2, 0.0, 0.2, 1.0], rng)
    returns = offset(values, [-2.0, -0.1, 0.7, 1.5], rng)
    clipped = values.clamp(old - 0.5, old + 0.5)
    losses = 0.5 * torch.maximum((values - returns).square(), (clipped - returns).square())
    return values, losses, {"old_values": old, "returns": returns}


def reference_step(checkpoint, terms, parameters):
    rng = random.Random(0)
    groups, outputs, loss = [], [], 0.0
    for text, lengths in zip(PROMPTS, PRETRAINED_LENGTHS if checkpoint.pretrained else TINY_LENGTHS, strict=False):
        prompt, responses = checkpoint.tokenizer.encode(text), []
        for length in lengths:
            response = {
                "tokens": rng.choices(range(checkpoint.model.config.vocab_size), k=length),
                "weights": [1.0, *rng.choices([0.0, 0.5, 1.0, 1.0], k=length - 1)],
                "kept": [],
            }
            output, losses, columns = terms(prompt, response, rng)
            responses.append(response | {"columns": {name: column.tolist() for name, column in columns.items()}})
            outputs.append(output.detach())
            loss = loss + (torch.tensor(response["weights"]) * losses).sum()
        groups.append({"prompt": prompt, "responses": responses})
    return Step(groups, outputs, loss.item(), gradients_of(loss, parameters))


@functools.lru_cache(maxsize=1)
def policy_step(checkpoint, kept=0, softmax_type=torch.float32):
    terms = functools.partial(policy_terms, checkpoint.model, kept=kept, softmax_type=softmax_type)
    return reference_step(checkpoint, terms, checkpoint.model.named_parameters())


def as_in_pytorch(name, tensor, expected):
    """Troupe computes with matrices [out, in], and with a layer's experts one below the other."""
    if name.startswith("transformer.h.") and tensor.dim() == 2:  # GPT-2 stores these [in, out].
        return tensor.T
    if ".experts." in name and "lora_B" in name:  # peft stores [out, rank, experts].
        tensor = tensor.unflatten(0, (-1, len(expected))).permute(1, 2, 0)
    return tensor.reshape(expected.shape) if ".experts." in name or "conv1d" in name else tensor


def read_gradients(path, index, expected):
    sizes = [math.prod(entry["shape"]) for entry in index]
    flat = torch.from_numpy(np.fromfile(path, dtype=np.float32))
    path.unlink()
    gradients = {}
    for entry, values in zip(index, flat.split(sizes), strict=True):
        gradients[entry["name"]] = as_in_pytorch(entry["name"], values.view(entry["shape"]), expected[entry["name"]])
    return gradients


def probe(checkpoint, step, split, tmp_path, **request):
    """The engine's reply, and its gradients."""
    batches, settings = SPLITS[split]
    gradient_file = tmp_path / "gradient"
    defaults = {"model": str(checkpoint.folder), "batches": batches(step.groups), "gradient_file": str(gradient_file)}
    reply = json.loads(run(GRADIENT_PROBE, rows=[defaults | settings | request]).stdout)
    return reply, read_gradients(gradient_file, reply["tensors"], step.gradients)


def assert_engine_matches(checkpoint, step, split, tmp_path, **request):
    reply, gradients = probe(checkpoint, step, split, tmp_path, **request)
    checkpoint.assert_logprobs_match(reply["outputs"], step.outputs)
    assert reply["loss"] == pytest.approx(step.loss, rel=1e-4, abs=1e-3)
    assert_gradients_match(gradients, step.gradients)


@pytest.mark.parametrize("split", SPLITS)
def test_policy(tiny, split, tmp_path):
    assert_engine_matches(tiny, policy_step(tiny), split, tmp_path, temperature=TEMPERATURE)


@functools.lru_cache(maxsize=1)
def tree_step(checkpoint):
    """Branches that fork at several depths, in prompts and in responses, and one that shares nothing."""
    rng = random.Random(0)
    system, a, b, c, d = (rng.choices(range(checkpoint.model.config.vocab_size), k=k) for k in (70, 9, 40, 1, 21))
    branches = [
        (system + a, [b + d, b + c + a, c]),
        (system + a + b + c, [d]),
        (system + a + b + c + b, [a]),
        (system + d, [a]),
        (system[:40], [system[40:] + b]),
        (d, [a]),
    ]
    groups, outputs, loss = [], [], 0.0
    for prompt, continuations in branches:
        groups.append({"prompt": prompt, "responses": []})
        for tokens in continuations:
            response = {"tokens": tokens, "weights": [1.0, *rng.choices([0.0, 1.0], k=len(tokens) - 1)], "kept": []}
            output, losses, columns = policy_terms(checkpoint.model, prompt, response, rng, 0, torch.float32)
            groups[-1]["responses"].append(response | {"columns": {k: v.tolist() for k, v in columns.items()}})
            outputs.append(output.detach())
            loss = loss + (torch.tensor(response["weights"]) * losses).sum()
    return Step(groups, outputs, loss.item(), gradients_of(loss, checkpoint.model.named_parameters()))


@pytest.mark.parametrize("budget", [2048, 230, 100])
@pytest.mark.parametrize("name", ["llama-tied", "qwen3", "qwen3-moe"])
def test_a_prefix_tree(checkpoints, name, budget, tmp_path):
    model = checkpoints(name)
    assert_engine_matches(
        model, tree_step(model), "whole", tmp_path, temperature=TEMPERATURE, micro_batch_tokens=budget
    )


@pytest.mark.parametrize("budget", [2048, 230, 100])
@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5-moe"])
def test_a_prefix_tree_through_delta_layers(checkpoints, name, budget, tmp_path):
    model = checkpoints(name)
    step = tree_step(model)
    _, gradients = probe(model, step, "whole", tmp_path, temperature=TEMPERATURE, micro_batch_tokens=budget)
    # Branches this long differ from transformers' by up to 1.5e-4 in fp32, even when they are trained apart.
    assert_gradients_match(gradients, step.gradients, tolerance=1e-3)


def test_policy_of_a_variant(variant, tmp_path):
    assert_engine_matches(variant, policy_step(variant), "whole", tmp_path, temperature=TEMPERATURE)


@pytest.mark.parametrize("split", ["whole", "each response alone"])
def test_pretrained_policy(pretrained, both_paths, split, tmp_path):
    # PyTorch's fp32 softmax over a whole vocabulary puts distilgpt2's gradient 1.4 tolerances from the fp64 one. The
    # reference forms use that same softmax; the kernels sum more exactly, and are compared with the fp64 one.
    step = policy_step(pretrained, softmax_type=torch.float32 if both_paths == "plain" else torch.float64)
    assert_engine_matches(pretrained, step, split, tmp_path, temperature=TEMPERATURE)


@pytest.mark.parametrize("split", ["whole", "each response alone"])
def test_policy_over_kept_tokens(checkpoints, split, tmp_path):
    checkpoint = checkpoints("llama-tied")
    assert_engine_matches(checkpoint, policy_step(checkpoint, kept=6), split, tmp_path, temperature=TEMPERATURE)


@pytest.mark.parametrize("split", ["whole", "several calls", "recomputed"])
def test_critic(tiny, split, tmp_path):
    torch.manual_seed(0)
    head = torch.nn.Linear(tiny.model.config.hidden_size, 1)
    head_weights = dict(head.named_parameters(prefix="score"))
    folder = shutil.copytree(tiny.folder, tmp_path / "critic")
    weights = load_file(tiny.folder / "model.safetensors") | {name: w.detach() for name, w in head_weights.items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})

    body = dict(tiny.model.base_model.named_parameters(prefix=tiny.model.base_model_prefix))
    step = reference_step(tiny, functools.partial(critic_terms, tiny.model, head), body | head_weights)
    assert_engine_matches(tiny, step, split, tmp_path, model=str(folder), critic=True)
