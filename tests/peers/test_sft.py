"""Supervised fine-tuning follows TRL's SFTTrainer, step by step."""

import json
import random

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

import tiny_models
from programs import TROUPE, json_lines, run

WORDS = " ".join(tiny_models.PROMPTS).split()
# Troupe finds the assistant's turns by itself. TRL needs them marked.
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ '\n' }}{% if m.role == 'assistant' %}"
    "BEGIN{{ m.content + eos_token + '\n' }}END{% else %}{{ m.content + '\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{{ '\n' }}{% endif %}"
)
MARKED = TEMPLATE.replace("BEGIN", "{% generation %}").replace("END", "{% endgeneration %}")
PLAIN = TEMPLATE.replace("BEGIN", "").replace("END", "")
BATCH, EPOCHS = 4, 4


def make_rows(shape, count, seed):
    rng = random.Random(seed)

    def text():
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 6)))

    def chat():
        return [{"role": role, "content": text()} for role in ["user", "assistant"] * rng.randint(1, 3)]

    if shape == "chats":
        return [{"messages": chat()} for _ in range(count)]
    return [{"prompt": text() + ".", "completion": " " + text()} for _ in range(count)]


def train_trl(model, folder, train, held_out):
    settings = SFTConfig(
        output_dir=folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=len(held_out),
        train_sampling_strategy="sequential",
        assistant_only_loss="messages" in train[0],
        learning_rate=1e-3,
        lr_scheduler_type="linear",
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        report_to="none",
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
    )
    trainer = SFTTrainer(
        str(model),
        settings,
        train_dataset=Dataset.from_list(train),
        eval_dataset=Dataset.from_list(held_out),
        processing_class=PreTrainedTokenizerFast.from_pretrained(model, chat_template=MARKED),
    )
    trainer.train()
    return trainer


@pytest.mark.parametrize("shape", ["chats", "completions"])
def test_the_loss_curve_is_trls(shape, tmp_path):
    model = tiny_models.save(tiny_models.random_model(tiny_models.CONFIGS["llama-tied"]()), tmp_path / "model")
    (model / "chat_template.jinja").write_text(PLAIN)
    # 18 rows leave each epoch a smaller last batch.
    train, held_out = make_rows(shape, 18, seed=0), make_rows(shape, 7, seed=1)
    for name, rows in [("train", train), ("eval", held_out)]:
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = {
        "run": {"dir": "run", "kind": "sft"},
        "model": {"path": str(model)},
        "data": {"train": "train.jsonl", "eval": "eval.jsonl", "shuffle": False, "chat_template": shape == "chats"},
        "sft": {"batch_size": BATCH, "epochs": EPOCHS},
        "policy": {"lr": 1e-3, "schedule": "linear", "micro_batch_tokens": 150},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    run(TROUPE, "train", tmp_path / "config.yaml")
    ours = json_lines((tmp_path / "run/metrics.jsonl").read_text())

    trainer = train_trl(model, tmp_path / "trl", train, held_out)
    theirs = [row for row in trainer.state.log_history if "loss" in row]
    assert len(ours) == len(theirs) == 5 * EPOCHS
    for our_name, their_name in [("loss", "loss"), ("grad_norm", "grad_norm"), ("lr", "learning_rate")]:
        assert [row[f"policy/{our_name}"] for row in ours] == pytest.approx(
            [row[their_name] for row in theirs], rel=1e-4
        )
    assert ours[-1]["eval/loss"] == pytest.approx(trainer.evaluate()["eval_loss"], rel=1e-4)
    assert ours[-5]["policy/loss"] < ours[0]["policy/loss"] - 1

    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
    ids = torch.tensor([trainer.eval_dataset[0]["input_ids"]])
    torch.testing.assert_close(exported(ids).logits, trainer.model(input_ids=ids).logits, rtol=0, atol=1e-2)
