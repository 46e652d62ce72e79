"""LoRA against peft: equal gradients, and each loads the other's adapters."""

import copy
import functools
import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForTokenClassification

from programs import TROUPE, generate, run, train_one_step
from reference import Checkpoint, response_logprobs
from test_export import load_whole
from test_gradients import TEMPERATURE, assert_engine_matches, critic_terms, policy_terms, reference_step
from tiny_models import PROMPTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

RANK = 5


def random_adapter(model, folder, **options):
    """peft starts the up matrices at 0, which would leave the down matrices without a gradient."""
    torch.manual_seed(1)
    defaults = {"r": RANK, "lora_alpha": 7, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    adapted = get_peft_model(copy.deepcopy(model), LoraConfig(**defaults | options)).eval()
    with torch.no_grad():
        for name, weight in adapted.named_parameters():
            if "lora_B" in name:
                weight.normal_(0.0, 0.1)
    adapted.save_pretrained(folder)
    return adapted


def trained_parameters(adapted):
    """The adapter's parameters, by their names in its file."""
    return {
        name.replace(".modules_to_save", "").replace(".default", ""): weight
        for name, weight in adapted.named_parameters()
        if weight.requires_grad
    }


def assert_policy_matches(checkpoint, split, tmp_path, **options):
    adapted = random_adapter(checkpoint.model, tmp_path / "adapter", **options)
    terms = functools.partial(policy_terms, adapted, kept=0, softmax_type=torch.float32)
    step = reference_step(checkpoint, terms, trained_parameters(adapted))
    request = {"model": str(tmp_path / "adapter"), "lora_rank": RANK, "temperature": TEMPERATURE}
    assert_engine_matches(checkpoint, step, split, tmp_path, **request)


@pytest.mark.usefixtures("both_paths")
def test_gradients(tiny, tmp_path):
    stacks = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"] if "moe" in tiny.model.config.model_type else None
    assert_policy_matches(tiny, "micro-batches", tmp_path, target_parameters=stacks)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama-tied", {"target_modules": ["q_proj", "v_proj", "lm_head"]}),
        ("qwen2", {"target_modules": ["lm_head"]}),
        ("llama-biased", {"target_modules": ["up_proj"], "layers_to_transform": [1], "use_rslora": True}),
    ],
    ids=["a tied head", "the head alone", "one layer, rank-stabilised"],
)
def test_gradients_of_some_targets(checkpoints, name, options, tmp_path):
    assert_policy_matches(checkpoints(name), "recomputed", tmp_path, **options)


@pytest.mark.usefixtures("both_paths")
def test_gradients_of_a_critic(checkpoints, tmp_path):
    checkpoint = checkpoints("qwen3")
    model = AutoModelForTokenClassification.from_pretrained(checkpoint.folder, num_labels=1)
    adapted = random_adapter(model, tmp_path / "adapter", task_type="TOKEN_CLS", target_modules=r".*_proj")
    inner = adapted.get_base_model()
    step = reference_step(checkpoint, functools.partial(critic_terms, inner, inner.score), trained_parameters(adapted))
    request = {"model": str(tmp_path / "adapter"), "lora_rank": RANK, "critic": True}
    assert_engine_matches(checkpoint, step, "whole", tmp_path, **request)


@torch.no_grad()
def assert_samples_match(checkpoint, folder, model):
    replies = generate(folder, PROMPTS, temperature=1, max_new_tokens=30)
    expected = [
        response_logprobs(model, checkpoint.tokenizer.encode(prompt), reply["response_ids"])
        for prompt, reply in zip(PROMPTS, replies, strict=True)
    ]
    checkpoint.assert_logprobs_match([reply["logprobs"] for reply in replies], expected)


@torch.no_grad()
def logits_of(model):
    return model(torch.arange(1, 40).unsqueeze(0)).logits


def test_peft_and_transformers_load_what_a_run_leaves(tiny, tmp_path):
    lora = ["model.lora.rank=3", "model.lora.alpha=4.5", "model.lora.targets=[attention, mlp, unembedding]"]
    folder = train_one_step(tmp_path, tiny.folder, PROMPTS, *lora, "run.steps=2", "policy.lr=0.01")
    adapted = AutoPeftModelForCausalLM.from_pretrained(folder / "adapter").eval()
    assert (logits_of(adapted) - logits_of(tiny.model)).abs().max() > 0.1
    assert_samples_match(tiny, folder / "adapter", adapted)
    assert torch.allclose(logits_of(load_whole(folder / "model")), logits_of(adapted), atol=1e-4)
    (saved,) = folder.glob("checkpoints/*/adapter_config.json")
    assert torch.equal(logits_of(AutoPeftModelForCausalLM.from_pretrained(saved.parent).eval()), logits_of(adapted))


@pytest.mark.parametrize("rank", [0, RANK])
def test_a_run_starts_from_an_adapter_of_peft(checkpoints, rank, tmp_path):
    adapted = random_adapter(checkpoints("glm4").model, tmp_path / "start")
    overrides = [f"model.lora.rank={rank}", "policy.lr=0", "algorithm.kl.coef=0.1"]
    folder = train_one_step(tmp_path, tmp_path / "start", PROMPTS, *overrides)
    assert torch.allclose(logits_of(Checkpoint(folder / "model").model), logits_of(adapted), atol=1e-4)
    assert (folder / "adapter").exists() == (rank > 0)
    assert abs(json.loads((folder / "metrics.jsonl").read_text())["policy/kl"]) < 1e-6


def test_an_adapter_in_bf16_is_upcast(checkpoints, tmp_path):
    checkpoint = checkpoints("mistral")
    random_adapter(checkpoint.model, tmp_path)
    file = tmp_path / "adapter_model.safetensors"
    save_file({name: tensor.bfloat16() for name, tensor in load_file(file).items()}, file)
    assert_samples_match(checkpoint, tmp_path, AutoPeftModelForCausalLM.from_pretrained(tmp_path).eval())


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"rank_pattern": {"q_proj": 2}}, "rank_pattern"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"bias": "all"}, "bias"),
        ({"modules_to_save": ["norm"]}, "norm.weight"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "embed_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_plain_lora_is_refused_by_name(checkpoints, options, named, tmp_path):
    random_adapter(checkpoints("qwen2").model, tmp_path, **options)
    assert named in run(TROUPE, "generate", "--model", tmp_path, rows=[{"prompt": "a"}], status=2).stderr


def test_a_trained_head_beside_the_adapter_is_refused(checkpoints, tmp_path):
    adapted = random_adapter(checkpoints("qwen2").model, tmp_path, modules_to_save=["lm_head"])
    trained_parameters(adapted)["base_model.model.lm_head.weight"].data.add_(0.1)
    adapted.save_pretrained(tmp_path)
    refusal = run(TROUPE, "generate", "--model", tmp_path, rows=[{"prompt": "a"}], status=2).stderr
    assert "lm_head.weight differs" in refusal
