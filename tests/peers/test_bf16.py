"""Troupe's error in bf16, beside that of PyTorch's autocast."""

import copy
import statistics

import pytest
import torch

import tiny_models
from reference import Checkpoint, response_logprobs, total_norm
from test_gradients import probe, reference_step


def error_ratios(checkpoint, folder):
    """Troupe's distance from fp32 over autocast's, in log-probabilities and in the gradient."""

    def terms(prompt, response, _):
        logprobs = response_logprobs(checkpoint.model, prompt, response["tokens"]).float()
        return logprobs, -logprobs, {}

    exact = reference_step(checkpoint, terms, checkpoint.model.named_parameters())
    with torch.autocast("cpu", torch.bfloat16):
        theirs = reference_step(checkpoint, terms, checkpoint.model.named_parameters())
    reply, gradients = probe(checkpoint, exact, "whole", folder, loss="cross_entropy", bf16=True)

    def errors(outputs, gradients):
        logprobs = torch.cat([torch.as_tensor(row) for row in outputs]) - torch.cat(exact.outputs)
        differences = {name: gradients[name] - exact.gradients[name] for name in gradients}
        return torch.tensor([logprobs.abs().mean(), total_norm(differences)])

    return (errors(reply["outputs"], gradients) / errors(theirs.outputs, theirs.gradients)).tolist()


@pytest.mark.parametrize("saved_in", [torch.float32, torch.bfloat16], ids=str)
# The hybrid's error varies tenfold between draws, autocast's too, so its mean depends on how the processor rounds.
@pytest.mark.parametrize(("name", "limit"), [("llama-tied", 1.0), ("qwen3", 1.0), ("qwen3.5", 2.0)])
def test_bf16_is_as_near_fp32_as_autocast_is(checkpoints, name, limit, saved_in, tmp_path):
    # One model's error varies with how its weights happen to round, so several are averaged.
    ratios = []
    for draw in range(6):
        model = copy.deepcopy(checkpoints(name).model)
        for weight in model.parameters():
            weight.data = (weight.data * (1 - draw / 50)).to(saved_in).float()
        ratios.append(error_ratios(Checkpoint(tiny_models.save(model, tmp_path / str(draw))), tmp_path))
    for own in zip(*ratios, strict=True):
        assert 0.1 < statistics.geometric_mean(own) < limit
