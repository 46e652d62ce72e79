"""Every way that transformers stores one model gives the same answers, and what is unsupported is refused by name."""

import copy
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

import tiny_models
from programs import TROUPE, generate, run
from tiny_models import PROMPTS, edit_config


@pytest.fixture
def original(checkpoints):
    return checkpoints("llama-biased")


@pytest.fixture
def editable(original, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "model")


def sample(folder):
    return generate(folder, PROMPTS, temperature=1, max_new_tokens=20)


def refusal(folder):
    return run(TROUPE, "generate", "--model", folder, rows=[{"prompt": "a"}], status=2).stderr


def test_sharded_files_agree_with_a_single_one(original, tmp_path):
    tiny_models.save(original.model, tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert sample(tmp_path) == sample(original.folder)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_weights_agree_with_the_same_numbers_in_fp32(original, dtype, tmp_path):
    model = copy.deepcopy(original.model).to(dtype)
    narrow = tiny_models.save(model, tmp_path / "narrow")
    assert {tensor.dtype for tensor in load_file(narrow / "model.safetensors").values()} == {dtype}
    assert sample(narrow) == sample(tiny_models.save(model.float(), tmp_path / "wide"))


@pytest.mark.parametrize("name", ["llama-biased", "llama3", "qwen3", "glm4-yarn"])
def test_the_old_layout_agrees_with_the_new(checkpoints, name, tmp_path):
    new = checkpoints(name)
    old = shutil.copytree(new.folder, tmp_path / "model")
    config = json.loads((old / "config.json").read_text())
    scaling = config["rope_parameters"]
    top = {key: scaling.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in scaling}
    if scaling["rope_type"] == "yarn":
        scaling["type"] = scaling.pop("rope_type")  # As Qwen's and GLM's model cards spell it.
    added_later = config.keys() & {"rope_parameters", "layer_types"}
    edit_config(old, remove=added_later, rope_scaling=scaling if "factor" in scaling else None, **top)
    assert sample(old) == sample(new.folder)


def test_the_published_layout_of_gemma3_agrees_with_the_new(checkpoints, tmp_path):
    new = checkpoints("gemma3")
    old = shutil.copytree(new.folder, tmp_path / "model")
    edit_config(
        old,
        remove=["rope_parameters", "layer_types"],
        sliding_window_pattern=2,
        rope_local_base_freq=70.0,
        rope_theta=900.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    )
    assert AutoConfig.from_pretrained(old).rope_parameters == new.model.config.rope_parameters
    assert sample(old) == sample(new.folder)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rope_parameters": {"rope_type": "spiral", "rope_theta": 300.0}}, "spiral"),
        ({"remove": ["rope_parameters"], "rope_theta": 300.0, "rope_scaling": {"type": "dynamic"}}, "dynamic"),
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
        ({"hidden_act": "softsign"}, "softsign"),
    ],
    ids=["scaling", "scaling in the old layout", "architecture", "activation"],
)
def test_what_is_unsupported_is_refused_by_name(editable, changes, named):
    edit_config(editable, **changes)
    assert named in refusal(editable).lower()


def test_a_missing_tensor_is_refused_by_name(original, editable):
    name = "model.layers.1.mlp.up_proj.bias"
    weights = load_file(original.folder / "model.safetensors")
    del weights[name]
    save_file(weights, editable / "model.safetensors")
    assert name in refusal(editable)
