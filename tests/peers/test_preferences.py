"""DPO and reward models follow TRL's trainers, step by step."""

import functools
import random

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer

import tiny_models
import troupe
from package_support import own_folders  # noqa: F401
from reference import response_logprobs
from test_sft import PLAIN, WORDS

BATCH, EPOCHS, RATE = 4, 2, 1e-3
NAMES = {
    "dpo": {"accuracy": "rewards/accuracies", "margin": "rewards/margins", "chosen": "rewards/chosen"},
    "reward_model": {"accuracy": "accuracy", "margin": "margin"},
}


def make_rows(shape, count, seed):
    rng = random.Random(seed)

    def text(start=""):
        return " ".join([start, *rng.choices(WORDS, k=rng.randint(1, 6))]).strip()

    def chat(*roles, start=""):
        return [{"role": role, "content": text(start)} for role in roles]

    def row():
        if shape.endswith("texts"):
            prompt, sides = text() + ".", [" " + text(start) for start in ("Yes", "No")]
        else:
            prompt = chat("user", *["assistant", "user"] * rng.randint(0, 1))
            sides = [chat("assistant", start=start) for start in ("Yes", "No")]
        if shape.startswith("whole"):
            return {"chosen": prompt + sides[0], "rejected": prompt + sides[1]}
        return {"prompt": prompt, "chosen": sides[0], "rejected": sides[1]}

    return [row() | ({"margin": rng.random()} if shape == "chats" else {}) for _ in range(count)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A policy, another with the same tokenizer, and the first with a classifier's head."""

    @functools.cache
    def model(kind):
        folder = tmp_path_factory.mktemp(kind)
        tiny_models.save(
            tiny_models.random_model(tiny_models.CONFIGS["qwen2" if kind == "other" else "llama-tied"]()), folder
        )
        (folder / "chat_template.jinja").write_text(PLAIN)
        if kind == "reward_model":
            torch.manual_seed(0)
            AutoModelForSequenceClassification.from_pretrained(model("dpo"), num_labels=1).save_pretrained(folder)
        return folder

    return model


def train_trl(kind, model, train, held_out, reference=None):
    shared = {
        "output_dir": "trl",
        "num_train_epochs": EPOCHS,
        "per_device_train_batch_size": BATCH,
        "per_device_eval_batch_size": len(held_out),
        "train_sampling_strategy": "sequential",
        "learning_rate": RATE,
        "use_cpu": True,
        "bf16": False,
        "save_strategy": "no",
        "logging_steps": 1,
        "disable_tqdm": True,
    }
    data = {"train_dataset": Dataset.from_list(train), "eval_dataset": Dataset.from_list(held_out)}
    if kind == "dpo":
        reference = reference and AutoModelForCausalLM.from_pretrained(reference)
        trainer = DPOTrainer(str(model), reference, args=DPOConfig(beta=0.3, **shared), **data)
    else:
        trainer = RewardTrainer(str(model), args=RewardConfig(**shared), **data)
    trainer.train()
    return trainer


def settings_for(kind, model, train, held_out=None, **more):
    return {
        "run": {"dir": "run", "kind": kind},
        "model": model,
        "data": {
            "train": train,
            "eval": held_out,
            "shuffle": False,
            "chat_template": not isinstance(train[0]["chosen"], str),
        },
        kind: {"batch_size": BATCH, "epochs": EPOCHS, **({"beta": 0.3} if kind == "dpo" else {})},
        **more,
        "policy": {"lr": RATE, "schedule": "linear", **more.get("policy", {})},
    }


SPLIT = {"policy": {"workers": 2, "micro_batch_tokens": 30}, "cluster": {"launcher": "local"}}
SHARDED = {**SPLIT, "policy": {"workers": 2, "engine": "sharded"}}


@pytest.mark.parametrize(
    ("kind", "shape", "layout"),
    [
        ("dpo", "chats", {}),
        ("dpo", "texts", {"policy": {"micro_batch_tokens": 70}}),
        ("dpo", "whole chats", SPLIT),
        ("dpo", "whole texts", SHARDED),
        ("reward_model", "chats", SPLIT),
        ("reward_model", "whole texts", {}),
    ],
)
def test_each_step_matches_trl(models, kind, shape, layout):
    train, held_out = make_rows(shape, 11, 0), make_rows(shape, 5, 1)
    reference = models("other") if shape == "whole chats" else None
    trainer = train_trl(kind, models(kind), train, held_out, reference)
    expected = [row for row in trainer.state.log_history if "loss" in row]
    settings = settings_for(kind, models(kind), train, held_out, **layout)
    if reference:
        settings["algorithm"] = {"kl": {"model": reference}}
    rows = troupe.train(**settings).metrics

    assert [row["policy/loss"] for row in rows] == pytest.approx([row["loss"] for row in expected], rel=2e-3, abs=1e-4)
    assert [row["policy/grad_norm"] for row in rows] == pytest.approx(
        [row["grad_norm"] for row in expected], rel=2e-3, abs=1e-4
    )
    assert rows[0]["policy/grad_norm"] == pytest.approx(expected[0]["grad_norm"], rel=1e-4)
    evaluated = trainer.evaluate()
    assert rows[-1]["eval/loss"] == pytest.approx(evaluated["eval_loss"], rel=2e-3, abs=1e-4)
    for name, theirs in NAMES[kind].items():
        # At the first step of DPO the scores tie, up to rounding.
        assert [row[f"{kind}/{name}"] for row in rows[1:]] == pytest.approx(
            [row[theirs] for row in expected[1:]], abs=5e-3
        )
        assert rows[-1][f"eval/{name}"] == pytest.approx(evaluated[f"eval_{theirs}"], abs=5e-3)


@pytest.mark.parametrize(("shape", "rank"), [("chats", 0), ("texts", 0), ("chats", 2)])
def test_a_reward_model_scores_alike_in_training_in_transformers_and_as_a_reward(models, shape, rank):
    rows = make_rows(shape, 8, 0)
    settings = settings_for("reward_model", {"path": models("dpo"), "lora": {"rank": rank}}, rows, rows)
    done = troupe.train(**settings)
    assert done.metrics[-1]["eval/loss"] < done.metrics[0]["eval/initial_loss"]
    classifier, report = AutoModelForSequenceClassification.from_pretrained(done.model, output_loading_info=True)
    assert not any(report.values()), report
    assert classifier.config.architectures == ["LlamaForSequenceClassification"]
    tokenizer = AutoTokenizer.from_pretrained(done.model)

    def score(prompt, response):
        prompt, response = (
            [{"role": role, "content": part}] if isinstance(part, str) else part
            for role, part in [("user", prompt), ("assistant", response)]
        )
        return classifier(**tokenizer.apply_chat_template(prompt + response, return_tensors="pt")).logits.item()

    margin = sum(score(row["prompt"], row["chosen"]) - score(row["prompt"], row["rejected"]) for row in rows) / len(
        rows
    )
    assert done.metrics[-1]["eval/margin"] == pytest.approx(margin, abs=1e-4)
    for folder in [done.model] + ([] if rank else [done.folder / "checkpoints/step-000004"]):
        scored = troupe.train(
            model=models("dpo"),
            data={"train": rows, "chat_template": shape == "chats"},
            reward={"kind": "model", "path": folder},
            run={"dir": f"rl-{len(str(folder))}", "steps": 1},
            rollout={"prompts_per_step": 1, "samples_per_prompt": 2, "max_new_tokens": 3},
        )
        for sample in scored.samples:
            assert sample["reward"] == pytest.approx(score(rows[sample["row"]]["prompt"], sample["response"]), abs=5e-3)


@pytest.mark.parametrize(("kind", "rank"), [("dpo", 0), ("dpo", 2), ("reward_model", 0), ("reward_model", 2)])
def test_a_resumed_run_is_the_same_run(models, kind, rank):
    rows = make_rows("chats", 7, 0)
    settings = settings_for(
        kind, {"path": models("dpo"), "lora": {"rank": rank}}, rows, rows, policy={"schedule": "constant"}
    )
    whole = troupe.train(**settings)
    troupe.train(**settings | {"run": {"dir": "parts", "kind": kind, "steps": 1}})
    parts = troupe.train(**settings | {"run": {"dir": "parts", "kind": kind}}, resume=True)
    assert parts.curve("policy/loss") == pytest.approx(whole.curve("policy/loss"), abs=1e-5)
    assert len(parts.metrics) == 4

    again = settings | {"model": whole.model, "run": {"kind": kind}}
    if kind == "dpo":
        with pytest.raises(troupe.InputError, match=r"algorithm\.kl\.model: is required"):
            troupe.evaluate(**again)
        again["algorithm"] = {"kl": {"model": models("dpo")}}
        with pytest.raises(troupe.InputError, match=r"algorithm\.kl\.model: weights"):
            troupe.train(**settings, algorithm={"kl": {"model": models("other")}}, resume=True)
    assert troupe.evaluate(**again)["eval/loss"] == pytest.approx(whole.metrics[-1]["eval/loss"], abs=1e-4)


def test_whole_chats_beside_a_prompt_give_the_same_pair(models):
    (row,) = make_rows("chats", 1, 3)
    whole = {
        "prompt": "Not read.",
        "chosen": row["prompt"] + row["chosen"],
        "rejected": row["prompt"] + row["rejected"],
    }
    reports = [troupe.check(**settings_for("dpo", models("dpo"), [each])) for each in (row, whole)]
    shown = [report[report.index("first example") :] for report in reports]
    assert shown[0] == shown[1]
    assert f"rejected: '{row['rejected'][0]['content']}<|endoftext|>" in shown[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "a", "chosen": "b"}, "no key 'rejected'"),
        ({"prompt": "a", "chosen": " ", "rejected": "c"}, "the chosen response is empty"),
        ({"chosen": "a b", "rejected": "a c"}, "data.chat_template: false"),
        ({"prompt": "a", "chosen": "b", "rejected": "c " * 200}, "longer side has"),
        ({"prompt": "a", "chosen": "b", "rejected": "c", "margin": "wide"}, "'margin' is not a number"),
        (
            {"prompt": "a", "chosen": [{"role": "user", "content": "b"}], "rejected": "c"},
            'no message whose role is "assistant"',
        ),
        (
            {
                side: [{"role": role, "content": side} for role in ("user", "assistant")]
                for side in ("chosen", "rejected")
            },
            "begin with different messages",
        ),
    ],
)
def test_a_bad_pair_is_named(models, row, message):
    with pytest.raises(troupe.InputError, match=message):
        troupe.check(model=models("dpo"), data=[row], run={"dir": "run", "kind": "dpo"}, dpo={"max_tokens": 100})


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_rl_takes_its_kl_to_a_reference_of_its_own(models, launcher):
    settings = {
        "model": models("dpo"),
        "data": [{"prompt": "Hello"}],
        "reward": "length",
        "run": {"dir": "run", "steps": 1, "log_samples": "tokens"},
        "rollout": {"prompts_per_step": 1, "max_new_tokens": 6},
        "cluster": {"launcher": launcher},
    }
    with pytest.raises(troupe.InputError, match=r"algorithm\.kl\.model: its tokenizer differs"):
        troupe.train(**settings, algorithm={"kl": {"coef": 0.1, "model": "builtin:tiny"}})
    done = troupe.train(**settings, algorithm={"kl": {"coef": 0.1, "estimator": "k2", "model": models("other")}})
    reference = AutoModelForCausalLM.from_pretrained(models("other"))
    gaps = [
        torch.tensor(sample["logprobs"]) - response_logprobs(reference, sample["prompt_ids"], sample["response_ids"])
        for sample in done.samples
    ]
    assert done.metrics[0]["policy/kl"] == pytest.approx(torch.cat(gaps).square().mean().item() / 2, rel=1e-3)
