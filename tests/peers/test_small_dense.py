"""SmolLM3, OLMo, Phi-3, Granite and Ministral 3, in training and in the forms in which they are published."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForImageTextToText, Mistral3Config

import test_export
import test_gradients
import test_lora
import tiny_models
from programs import TROUPE, generate, run, train_one_step
from test_lora import assert_samples_match, logits_of, random_adapter
from tiny_models import PROMPTS, edit_config

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


@pytest.fixture(params=tiny_models.SMALL_DENSE)
def dense(request, checkpoints):
    return checkpoints(request.param)


@pytest.mark.parametrize("split", ["each response alone", "recomputed"])
def test_policy(dense, split, tmp_path):
    test_gradients.test_policy(dense, split, tmp_path)


def test_critic(dense, tmp_path):
    test_gradients.test_critic(dense, "several calls", tmp_path)


def test_adapter(dense, tmp_path):
    test_lora.assert_policy_matches(dense, "micro-batches", tmp_path)


def test_peft_loads_the_adapter(dense, tmp_path):
    test_lora.test_peft_and_transformers_load_what_a_run_leaves(dense, tmp_path)


def test_transformers_loads_the_export(dense, tmp_path):
    test_export.test_an_unchanged_model_comes_back_as_it_went_in(dense, tmp_path)


def sample(folder):
    return generate(folder, PROMPTS, temperature=1, max_new_tokens=12)


def test_phi3_in_its_published_layout(checkpoints, tmp_path):
    new = checkpoints("phi3")
    old = shutil.copytree(new.folder, tmp_path / "model")
    factors = {key: tiny_models.LONGROPE[key] for key in ("short_factor", "long_factor")}
    scaling = {"type": "longrope", **factors}
    edit_config(old, remove=["rope_parameters"], rope_scaling=scaling, rope_theta=400.0, partial_rotary_factor=0.5)
    assert sample(old) == sample(new.folder)


def test_phi3_stops_short_of_the_long_factors(checkpoints):
    rows = [{"prompt": "\x01" * 300}]
    assert "256" in run(TROUPE, "generate", "--model", checkpoints("phi3").folder, rows=rows, status=2).stderr


@pytest.mark.parametrize(
    ("key", "value"),
    [("layer_types", ["mamba", "attention"]), ("num_local_experts", 4), ("position_embedding_type", "nope")],
)
def test_granite4_is_refused_unless_it_is_dense(checkpoints, key, value, tmp_path):
    folder = shutil.copytree(checkpoints("granite4").folder, tmp_path / "model")
    edit_config(folder, **{key: value})
    assert key in run(TROUPE, "generate", "--model", folder, rows=[{"prompt": "a"}], status=2).stderr


def test_olmo3_in_its_published_layout(checkpoints, tmp_path):
    source = checkpoints("olmo3")
    folder = shutil.copytree(source.folder, tmp_path / "model")
    scaling = {key: value for key, value in tiny_models.YARN.items() if key != "rope_theta"}
    edit_config(folder, remove=["rope_parameters"], rope_scaling=scaling, rope_theta=500000)
    assert_samples_match(source, folder, test_export.load_whole(folder))
    edit_config(folder, rope_theta=70.0)
    assert "rope_theta" in run(TROUPE, "generate", "--model", folder, rows=[{"prompt": "a"}], status=2).stderr


@pytest.mark.parametrize("tied", [False, True])
def test_ministral3_with_its_vision_tower(checkpoints, tied, tmp_path):
    text = checkpoints("ministral3")
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    text_config = text.model.config.to_dict() | {"tie_word_embeddings": tied}
    config = Mistral3Config(text_config=text_config, vision_config=vision, tie_word_embeddings=tied)
    whole = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    whole.lm_head.load_state_dict(text.model.lm_head.state_dict())
    whole.model.language_model.load_state_dict(text.model.model.state_dict())
    source = tiny_models.save(whole, tmp_path / "source")
    assert json.loads((source / "config.json").read_text())["model_type"] == "mistral3"
    edit_config(source, remove=["tie_word_embeddings"] if tied else [])
    assert_samples_match(text, source, whole)
    adapted = random_adapter(
        AutoModelForImageTextToText.from_pretrained(source),
        tmp_path / "adapter",
        target_modules=r".*language_model.*_proj",
    )
    assert_samples_match(text, tmp_path / "adapter", adapted)

    (tmp_path / "lora").mkdir()
    ours = train_one_step(tmp_path / "lora", source, PROMPTS, "model.lora.rank=3", "policy.lr=0.01") / "adapter"
    adapted = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(source), ours)
    assert not any("lora" in name for name, _ in adapted.model.model.vision_tower.named_parameters())
    assert (logits_of(adapted) - logits_of(whole)).abs().max() > 0.1
    assert_samples_match(text, ours, adapted)
    if not tied:
        text_only = shutil.copytree(source, tmp_path / "said-by-the-text-config")
        edit_config(text_only, remove=["tie_word_embeddings"])
        assert sample(text_only) == sample(source)

    export = train_one_step(tmp_path, source, PROMPTS, "policy.lr=0.01") / "model"
    before, after = load_file(source / "model.safetensors"), load_file(export / "model.safetensors")
    assert after.keys() == before.keys()
    assert all(torch.equal(after[key], before[key]) for key in before if not key.startswith("language_model."))
    trained, report = AutoModelForImageTextToText.from_pretrained(export, output_loading_info=True)
    assert not any(report.values()), report
    assert AutoConfig.from_pretrained(export).text_config.model_type == "ministral3"
    assert (logits_of(trained) - logits_of(whole)).abs().max() > 0.1
    assert_samples_match(text, export, trained)
