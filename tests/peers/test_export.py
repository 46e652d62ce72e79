"""A run's model/ folder loads in transformers as it is."""

import pytest
import torch
from transformers import AutoModelForCausalLM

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


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built-in") / "run"
    run(TROUPE, "train", ROOT / "configs/tiny.yaml", f"run.dir={folder}", "run.steps=3")
    return folder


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
