"""What transformers and PyTorch compute, one unpadded sequence at a time, and how closely Troupe must agree."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TopKLogitsWarper, TopPLogitsWarper


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    pretrained: bool = False

    @functools.cached_property
    def model(self):
        return AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32).eval()

    @functools.cached_property
    def tokenizer(self):
        return AutoTokenizer.from_pretrained(self.folder)

    def assert_logprobs_match(self, actual, expected):
        """Takes one list of numbers for each response."""
        assert [len(row) for row in actual] == [len(row) for row in expected]
        error = (torch.cat([torch.as_tensor(row) for row in actual]) - torch.cat(expected)).abs()
        assert error.max() <= (2e-3 if self.pretrained else 1e-4)
        assert error.mean() <= 1e-4


def predicting_positions(per_position, prompt):
    """Keeps the positions whose next token belongs to the response."""
    return per_position[0, len(prompt) - 1 : -1]


def response_logits(model, prompt, response, temperature=1.0, top_k=0, top_p=1.0):
    logits = predicting_positions(model(torch.tensor([prompt + response])).logits, prompt) / temperature
    if top_k:
        logits = TopKLogitsWarper(top_k)(None, logits)
    if top_p < 1.0:
        logits = TopPLogitsWarper(top_p)(None, logits)
    return logits


def chosen_logprobs(logits, response):
    return logits.log_softmax(-1)[torch.arange(len(response)), response]


def response_logprobs(model, prompt, response, **sampling):
    return chosen_logprobs(response_logits(model, prompt, response, **sampling), response)


def gradients_of(loss, parameters):
    parameters = dict(parameters)
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))


def assert_gradients_match(actual, expected, tolerance=1e-4):
    """Each tensor may differ, in L2 norm, by `tolerance` of its norm plus a hundredth as much of the whole's."""
    assert actual.keys() == expected.keys()
    whole = total_norm(expected)
    assert whole > 0
    excess = {}
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape, name
        allowed = tolerance * (wanted.norm().item() + whole / 100)
        error = (actual[name] - wanted).norm().item()
        if not error <= allowed:
            excess[name] = f"{error / allowed:.3g} times the tolerance"
    assert not excess


def total_norm(tensors):
    return sum(tensor.double().square().sum().item() for tensor in tensors.values()) ** 0.5
