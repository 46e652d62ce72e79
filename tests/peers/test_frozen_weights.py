"""Frozen weights stay in the 16 bits in which they were saved, and give the same bits as they do in fp32."""

import copy

import pytest
import torch
from safetensors.torch import load_file

import tiny_models
from programs import generate, train_one_step
from tiny_models import PROMPTS


@pytest.mark.parametrize("quantization", ["none", "int8"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("llama-tied", torch.bfloat16), ("gpt2", torch.float16), ("qwen3.5-moe", torch.bfloat16)]
)
def test_a_run_does_not_depend_on_the_saved_type(checkpoints, name, dtype, quantization, tmp_path):
    narrow = copy.deepcopy(checkpoints(name).model).to(dtype)
    results = []
    for model in (narrow, copy.deepcopy(narrow).float()):
        folder = tmp_path / str(model.dtype)
        source = tiny_models.save(model, folder / "source")
        settings = ["model.lora.rank=3", "policy.lr=0.01", "run.steps=2", "algorithm.kl.coef=0.1"]
        settings += [f"generator.quantization={quantization}", "model.export_dtype=fp32"]
        # With one group a step, the order in which groups finish cannot change a sum.
        run = train_one_step(folder, source, PROMPTS[:1], *settings)
        samples = generate(source, PROMPTS, temperature=1, max_new_tokens=12)
        results.append((samples, load_file(run / "model/model.safetensors")))
    (samples, weights), (wide_samples, wide_weights) = results
    assert samples == wide_samples
    assert all(torch.equal(weights[key], wide_weights[key]) for key in wide_weights)
    start = load_file(source / "model.safetensors")
    assert not all(torch.equal(weights[key], start[key]) for key in start)
