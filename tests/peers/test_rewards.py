"""Reward models against transformers, and the Python helper in whole runs."""

import json
import statistics
import sys

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tiny_models
from programs import ROOT, TROUPE, json_lines, run

TINY = ROOT / "configs/tiny.yaml"
ENDS_WITH_EOS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|endoftext|>{% endfor %}"


def save_classifier(folder, family, template=tiny_models.CHAT_TEMPLATE, **settings):
    config = tiny_models.CONFIGS[family]()
    body = tiny_models.random_model(config).base_model
    config.update({"num_labels": 1, **settings})
    model = AutoModelForSequenceClassification.from_config(config).eval()
    model.base_model.load_state_dict(body.state_dict())
    torch.nn.init.normal_(model.score.weight, std=config.hidden_size**-0.5)
    model.save_pretrained(folder)
    tokenizer = tiny_models.byte_level_tokenizer()
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return model


def train(folder, *overrides, config=TINY):
    run(TROUPE, "train", config, f"run.dir={folder}/run", "data.eval=null", "run.threads=1", *overrides)
    return [json_lines((folder / "run" / name).read_text()) for name in ("metrics.jsonl", "samples.jsonl")]


@pytest.mark.parametrize(
    ("family", "template", "padding"),
    [
        ("llama-tied", tiny_models.CHAT_TEMPLATE, None),
        ("llama-biased", ENDS_WITH_EOS, 330),
        ("qwen2", ENDS_WITH_EOS, 0),
        ("gpt2", None, 0),
        ("gemma3", ENDS_WITH_EOS, 330),
    ],
    ids=["llama", "scored-at-eos", "eos-is-padding", "no-template", "gemma3"],
)
def test_a_reward_model_matches_transformers(tmp_path, family, template, padding):
    model = save_classifier(tmp_path / "judge", family, template, pad_token_id=padding)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "judge")
    reward = f"reward={{kind: model, path: {tmp_path}/judge, micro_batch_tokens: 64}}"
    _, samples = train(tmp_path, reward, "run.steps=1", "rollout.max_new_tokens=12")

    errors = []
    for sample in samples:
        chat = [{"role": "user", "content": sample["prompt"]}, {"role": "assistant", "content": sample["response"]}]
        if template:
            inputs = tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)
        else:
            inputs = tokenizer(sample["prompt"] + sample["response"], return_tensors="pt")
        with torch.no_grad():
            errors.append(abs(model(inputs["input_ids"]).logits.item() - sample["reward"]))
    print("largest error", max(errors))
    assert max(errors) < 1e-4
    assert statistics.stdev(sample["reward"] for sample in samples) > 0.05


def test_ppo_raises_a_reward_models_score(tmp_path):
    save_classifier(tmp_path / "judge", "qwen2")
    metrics, _ = train(
        tmp_path,
        f"reward={{kind: model, path: {tmp_path}/judge}}",
        "algorithm={advantage: gae, minibatches: 2}",
        "critic.lr=1e-3",
        "policy.lr=1e-3",
        "rollout.max_new_tokens=3",
        "run.steps=40",
        "run.deterministic=true",
    )
    scores = [step["reward/mean"] for step in metrics]
    print("scores", scores[0], statistics.mean(scores[-5:]), "deviation", metrics[0]["reward/std"])
    assert statistics.mean(scores[-5:]) > statistics.mean(scores[:2]) + metrics[0]["reward/std"]


def test_check_shows_a_reward_models_input_and_refuses_other_models(tmp_path):
    def check(path, status):
        return run(TROUPE, "check", TINY, f"reward={{kind: model, path: {path}}}", status=status)

    save_classifier(tmp_path / "one", "llama-tied")
    assert "[user] 0\n[assistant] 1\n\n-----" in check(tmp_path / "one", 0).stdout
    save_classifier(tmp_path / "two", "llama-tied", num_labels=2)
    assert "several labels" in check(tmp_path / "two", 2).stderr
    tiny_models.save(tiny_models.random_model(tiny_models.CONFIGS["gpt2"]()), tmp_path / "policy")
    assert "not a sequence classifier" in check(tmp_path / "policy", 2).stderr


def test_a_reward_model_reads_a_continued_message_as_one(tmp_path):
    save_classifier(tmp_path / "judge", "llama-tied")
    tiny_models.save(tiny_models.random_model(tiny_models.CONFIGS["gpt2"]()), tmp_path / "policy")
    chat = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "It is:"}]
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": chat, "label": "two"}))
    data = f"data={{train: {tmp_path}/rows.jsonl, eval: null, chat_template: true}}"
    reward = f"reward={{kind: model, path: {tmp_path}/judge}}"
    shown = run(TROUPE, "check", TINY, f"model.path={tmp_path}/policy", data, reward).stdout
    assert "[user] 1+1?\n[assistant] It is:two\n\n-----" in shown


def train_with_function(folder, source, *overrides):
    (folder / "score.py").write_text(f"import os, troupe_reward\n{source}\ntroupe_reward.serve(score)\n")
    (folder / "rows.jsonl").write_text(json.dumps({"prompt": "1+1=", "label": 2, "level": 5}))
    reward = f"reward={{kind: command, command: [{sys.executable}, {folder}/score.py], retries: 0}}"
    return train(folder, reward, f"data.train={folder}/rows.jsonl", "run.steps=1", *overrides)


def test_a_function_gets_what_it_names_and_may_print(tmp_path):
    source = """
print('{"error": "a log line"}')
print("loading", end="")
def score(response, label, level, messages):
    print('{"scores": []}')
    os.system("echo {}; cat")
    assert messages == [{"role": "user", "content": "1+1="}]
    return {"reward": len(response) + int(label), "level": level}
"""
    metrics, samples = train_with_function(tmp_path, source)
    assert all(sample["reward"] == len(sample["response"]) + 2 for sample in samples)
    assert metrics[0]["reward/level"] == 5


def test_a_coroutine_may_score_a_whole_group(tmp_path):
    _, samples = train_with_function(tmp_path, "async def score(responses): return range(len(responses))")
    assert all(sample["reward"] == sample["sample"] for sample in samples)


def test_a_numpy_bool_is_a_verdict(tmp_path):
    metrics, _ = train_with_function(tmp_path, "import numpy\ndef score(response): return numpy.True_")
    assert metrics[0]["verdict/correct"] == 64


def test_an_exception_costs_only_its_own_response(tmp_path):
    source = "def score(response): return 1 / (sum(map(ord, response)) % 2)"
    metrics, samples = train_with_function(tmp_path, source, "reward.failure_reward=-3")
    failed = [sum(map(ord, sample["response"])) % 2 == 0 for sample in samples]
    assert [sample["reward"] for sample in samples] == [-3 if each else 1 for each in failed]
    assert 0 < metrics[0]["verdict/grader_error"] == sum(failed) < len(samples)


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_the_example_logs_each_part(tmp_path, launcher):
    config = ROOT / "examples/rewards/closeness.yaml"
    metrics, _ = train(tmp_path, "run.steps=2", f"cluster.launcher={launcher}", config=config)
    step = metrics[-1]
    assert step["reward/mean"] == pytest.approx(step["reward/exact"] + 0.5 * step["reward/closeness"])
    assert 0 < step["reward/closeness/is_digit"] <= 1
