"""A run's model/ folder loads in transformers as it is."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from programs import ROOT, TROUPE, generate, json_lines, run, train_one_step
from reference import Checkpoint, response_logprobs
from tiny_models import PROMPTS


def load_whole(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert model.dtype == torch.float32
    return model


def stop_ids(model):
    return set(torch.tensor(model.generation_config.eos_token_id).flatten().tolist())


def test_an_unchanged_model_comes_back_as_it_went_in(checkpoint, tmp_path):
    folder = train_one_step(tmp_path, checkpoint.folder, PROMPTS[1:2], "policy.lr=0") / "model"
    model, tokenizer = load_whole(folder), Checkpoint(folder).tokenizer

    ids = checkpoint.tokenizer.encode(PROMPTS[2])
    with torch.no_grad():
        assert torch.equal(model(torch.tensor([ids])).logits, checkpoint.model(torch.tensor([ids])).logits)
    assert stop_ids(model) == stop_ids(checkpoint.model)
    assert tokenizer.encode(PROMPTS[2]) == ids
    assert tokenizer.get_vocab() == checkpoint.tokenizer.get_vocab()
    assert tokenizer.special_tokens_map == checkpoint.tokenizer.special_tokens_map
    assert tokenizer.chat_template == checkpoint.tokenizer.chat_template
    (folder / "model.safetensors").unlink()  # pytest keeps its folders.


def test_custom_code_and_named_templates_come_along(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    source = shutil.copytree(checkpoints("qwen2").folder, tmp_path / "source")
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModelForCausalLM": "own.Own"}}))
    (source / "own.py").write_text("from .base import Base\n\nclass Own(Base):\n    pass\n")
    (source / "base.py").write_text("from transformers import Qwen2ForCausalLM as Base\n")
    (source / "additional_chat_templates").mkdir()
    (source / "chat_template.jinja").write_text("default")
    for name in ("tool_use", "rag"):
        (source / f"additional_chat_templates/{name}.jinja").write_text(name)

    folder = train_one_step(tmp_path, source, PROMPTS[1:2]) / "model"
    assert type(AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)).__name__ == "Own"
    assert AutoTokenizer.from_pretrained(folder).chat_template == {
        name: name for name in ("default", "tool_use", "rag")
    }


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built-in") / "run"
    run(TROUPE, "train", ROOT / "configs/tiny.yaml", f"run.dir={folder}", "run.steps=3")
    return folder


def test_a_base_model_is_exported_to_stop_where_its_template_ends_a_turn(checkpoints, tmp_path):
    base = shutil.copytree(checkpoints("llama-tied").folder, tmp_path / "base")
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|end|>"]})
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
    tokenizer.save_pretrained(base)
    folder = train_one_step(tmp_path, base, PROMPTS[1:2], "data.chat_template=true") / "model"
    assert stop_ids(load_whole(folder)) == stop_ids(load_whole(base)) | {tokenizer.convert_tokens_to_ids("<|end|>")}


def test_the_built_in_model_scores_alike_in_transformers(built_in):
    exported = Checkpoint(built_in / "model")
    model = load_whole(exported.folder)
    prompts = sorted({sample["prompt"] for sample in json_lines((built_in / "samples.jsonl").read_text())})
    replies = generate(exported.folder, prompts, temperature=1, max_new_tokens=8)
    with torch.no_grad():
        expected = [
            response_logprobs(model, exported.tokenizer.encode(prompt), reply["response_ids"])
            for prompt, reply in zip(prompts, replies, strict=True)
        ]
    exported.assert_logprobs_match([reply["logprobs"] for reply in replies], expected)
    assert stop_ids(model) == {exported.tokenizer.eos_token_id}
    for reply in replies:
        assert reply["response"] == exported.tokenizer.decode(reply["response_ids"], skip_special_tokens=True)
