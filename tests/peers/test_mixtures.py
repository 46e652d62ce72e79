"""Qwen3.5 and the mixtures of experts: checkpoints as they are published, adapters, and the balancing loss."""

import functools
import json
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, Qwen3_5Config, Qwen3_5MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func

import tiny_models
from programs import TROUPE, run, train_one_step
from reference import Checkpoint, predicting_positions
from test_export import load_whole
from test_gradients import TEMPERATURE, assert_engine_matches, policy_step, policy_terms, reference_step
from test_lora import assert_samples_match, logits_of, random_adapter
from tiny_models import PROMPTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "num_position_embeddings": 4}


def published(checkpoints, name, folder):
    """A checkpoint with a vision tower and draft weights. A mixture's experts are stacked, as Qwen3.5's are."""
    text = checkpoints(name).model
    whole = {"qwen3.5": Qwen3_5Config, "qwen3.5-moe": Qwen3_5MoeConfig}[name](
        text_config=text.config.to_dict(), vision_config=VISION, tie_word_embeddings=text.config.tie_word_embeddings
    )
    model = AutoModelForImageTextToText.from_config(whole, dtype=torch.float32)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    tiny_models.save(model, folder, save_original_format=False)
    file = folder / "model.safetensors"
    draft = {"mtp.fc.weight": torch.randn(3, 5).bfloat16(), "mtp.steps": torch.arange(3)}
    save_file(load_file(file) | draft, file, metadata={"format": "pt"})
    (folder / "preprocessor_config.json").write_text('{"patch_size": 16}')
    return folder


@pytest.mark.parametrize(("name", "rank"), [("qwen3.5", 3), ("qwen3.5-moe", 0), ("qwen3.5-moe", 3)])
def test_the_text_model_trains_and_the_rest_is_carried(checkpoints, name, rank, tmp_path):
    source = published(checkpoints, name, tmp_path / "source")
    assert_samples_match(checkpoints(name), source, checkpoints(name).model)
    settings = [f"model.lora.rank={rank}", "policy.lr=0.01"]
    folder = train_one_step(tmp_path, source, PROMPTS, *settings)
    train_one_step(tmp_path, source, PROMPTS, *settings, "run.steps=2", "--resume")

    before = load_file(source / "model.safetensors")
    carried = {key for key in before if key.startswith(("model.visual.", "mtp."))}
    for saved in [folder / "model", *([] if rank else folder.glob("checkpoints/step-*"))]:
        after = load_file(saved / "model.safetensors")
        assert {key: value.shape for key, value in after.items()} == {key: value.shape for key, value in before.items()}
        assert all(after[key].dtype == before[key].dtype and torch.equal(after[key], before[key]) for key in carried)
        assert (saved / "preprocessor_config.json").exists()
    whole, report = AutoModelForImageTextToText.from_pretrained(folder / "model", output_loading_info=True)
    assert not any(report.values()), report
    trained = logits_of(load_whole(folder / "model"))
    assert torch.allclose(logits_of(whole), trained, atol=1e-5)
    assert (trained - logits_of(checkpoints(name).model)).abs().max() > 0.1
    if rank:
        for adapter in [folder / "adapter", max(folder.glob("checkpoints/step-*"))]:
            adapted = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(source), adapter)
            assert torch.allclose(logits_of(adapted), trained, atol=1e-4)
        with pytest.raises(ValueError, match="not found in the base model"):
            AutoPeftModelForCausalLM.from_pretrained(folder / "adapter")
        assert_samples_match(checkpoints(name), folder / "adapter", adapted)


def test_an_adapter_of_the_whole_model_loads(checkpoints, tmp_path):
    source = published(checkpoints, "qwen3.5", tmp_path / "source")
    whole = AutoModelForImageTextToText.from_pretrained(source)
    adapted = random_adapter(
        whole, tmp_path / "adapter", target_modules=r".*language_model.*(q_proj|in_proj_z|out_proj)"
    )
    assert_samples_match(checkpoints("qwen3.5"), tmp_path / "adapter", adapted)


@pytest.mark.parametrize("by_expert", [True, False])
def test_experts_are_saved_as_they_came(checkpoints, by_expert, tmp_path):
    source = tiny_models.save(checkpoints("qwen3-moe").model, tmp_path / "source", save_original_format=by_expert)
    before = load_file(source / "model.safetensors")
    assert ("model.layers.0.mlp.experts.3.up_proj.weight" in before) == by_expert
    train_one_step(tmp_path, source, PROMPTS[:2], "policy.lr=0")
    folder = train_one_step(tmp_path, source, PROMPTS[:2], "policy.lr=0", "run.steps=2", "--resume")
    after = load_file(folder / "model/model.safetensors")
    assert after.keys() == before.keys()
    assert all(torch.equal(after[key], before[key]) for key in before)
    assert torch.equal(logits_of(load_whole(folder / "model")), logits_of(checkpoints("qwen3-moe").model))


def test_a_missing_expert_is_named(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints("qwen3-moe").folder, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.2.mlp.experts.4.up_proj.weight"]
    save_file(weights, folder / "model.safetensors")
    refusal = run(TROUPE, "generate", "--model", folder, rows=[{"prompt": "a"}], status=2).stderr
    assert "model.layers.2.mlp.experts.4.up_proj.weight is missing" in refusal


def test_peft_loads_an_adapter_of_experts_beside_dense_layers(checkpoints, tmp_path):
    checkpoint = checkpoints("qwen3-moe")
    folder = train_one_step(tmp_path, checkpoint.folder, PROMPTS, "model.lora.rank=3", "run.steps=2", "policy.lr=0.01")
    adapted = AutoPeftModelForCausalLM.from_pretrained(folder / "adapter").eval()
    assert json.loads((folder / "adapter/adapter_config.json").read_text())["target_parameters"]
    assert_samples_match(checkpoint, folder / "adapter", adapted)
    assert torch.allclose(logits_of(Checkpoint(folder / "model").model), logits_of(adapted), atol=1e-4)


def test_an_adapter_of_one_stack_is_refused(checkpoints, tmp_path):
    options = {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.down_proj"]}
    random_adapter(checkpoints("qwen3.5-moe").model, tmp_path, **options)
    assert "target_parameters" in run(TROUPE, "generate", "--model", tmp_path, rows=[{"prompt": "a"}], status=2).stderr


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("name", ["qwen3.5", "qwen3-moe"])
def test_gradients_when_groups_span_micro_batches(checkpoints, name, tmp_path):
    checkpoint = checkpoints(name)
    assert_engine_matches(checkpoint, policy_step(checkpoint), "recomputed", tmp_path, temperature=TEMPERATURE)


def balanced_terms(model, coefficient, prompt, response, rng):
    """transformers' loss, for each layer of one response, and divided by the experts that a token takes."""
    response["weights"] = [1.0] * len(response["tokens"])
    outputs, losses, columns = policy_terms(model, prompt, response, rng, kept=0, softmax_type=torch.float32)
    routers = model.model(torch.tensor([prompt + response["tokens"]]), output_router_logits=True).router_logits
    experts, taken = model.config.num_experts, model.config.num_experts_per_tok
    layers = [load_balancing_loss_func((predicting_positions(one[None], prompt),), experts, taken) for one in routers]
    return outputs, losses + coefficient * torch.stack(layers).mean() / taken, columns


def test_the_balancing_loss_is_that_of_transformers_within_each_response(checkpoints, tmp_path):
    checkpoint = checkpoints("qwen3-moe")
    terms = functools.partial(balanced_terms, checkpoint.model, 3.0)
    step = reference_step(checkpoint, terms, checkpoint.model.named_parameters())
    assert_engine_matches(checkpoint, step, "micro-batches", tmp_path, temperature=TEMPERATURE, balance_coef=3.0)
