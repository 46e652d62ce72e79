"""Our examples and tinker-cookbook's loops teach a tiny model to answer each digit with the next."""

import asyncio
import functools
import json
import os
import runpy
import sys
from statistics import mean

import chz
import httpx
import pyarrow.parquet
import pytest
import torch
from tinker_cookbook import renderers
from tinker_cookbook.rl import problem_env, types
from tinker_cookbook.rl import train as rl
from tinker_cookbook.supervised import train as supervised
from tinker_cookbook.supervised.data import FromConversationFileBuilder
from tinker_cookbook.supervised.types import ChatDatasetBuilderCommonConfig
from tinker_cookbook.tokenizer_utils import get_tokenizer
from tinker_cookbook.utils import cost_estimation
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from programs import ROOT, TROUPE, json_lines, run
from served import Server

EXAMPLES = ROOT / "examples/tinker"
ROWS = [{"question": str(digit), "answer": str(digit + 1)} for digit in range(4)]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A server whose model has so few tokens that chance finds the answers."""
    folder = tmp_path_factory.mktemp("digits")
    vocabulary = {symbol: index for index, symbol in enumerate([*"01234:", "<eos>"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>", chat_template=template)
    wrapped.save_pretrained(folder / "model")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=7, bos_token_id=None, eos_token_id=6, max_position_embeddings=64, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    with Server(folder / "model", folder) as server:
        yield server


@pytest.fixture(autouse=True)
def without_prices(monkeypatch):
    """The cookbook would download the hosted service's price list."""
    monkeypatch.setattr(cost_estimation, "load_model_pricing", lambda **_: None)


@pytest.mark.parametrize("name", ["sft", "grpo", "ppo"])
def test_example(name, digits, tmp_path, monkeypatch, capsys):
    data = str(tmp_path / "rows.parquet")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), data)
    options = ["--eval", data, "--url", digits.url, "--steps=40", "--batch=8", "--max-tokens=1", "--lr=1e-3"]
    monkeypatch.setattr(sys, "argv", [name, data, *options])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    rows = json_lines(capsys.readouterr().out)
    accuracies = [row["accuracy"] for row in rows if "accuracy" in row]
    assert accuracies[0] <= 0.5
    assert accuracies[-1] == 1
    assert digits.folder([row["checkpoint"] for row in rows if "checkpoint" in row][-1]).exists()


def test_the_script_runs_a_client_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "TROUPE", str(TROUPE))
    health = "httpx.get(os.environ['TINKER_BASE_URL'] + '/api/v1/healthz').raise_for_status()"
    client = f"import os, httpx; print({health}.url); exit(3)"
    settings = [ROOT / "configs/serve.yaml", "model.path=builtin:tiny", f"run.dir={tmp_path}"]
    url = run(EXAMPLES / "run", *settings, "--", sys.executable, "-c", client, status=3).stdout.strip()
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)
    assert "no.such" in run(EXAMPLES / "run", *settings, "no.such=1", "--", "true", status=1).stderr


def logged(folder, name):
    return [row[name] for row in json_lines((folder / "metrics.jsonl").read_text()) if name in row]


def test_cookbook_supervised(digits, tmp_path):
    roles = {"user": "question", "assistant": "answer"}
    chats = [{"messages": [{"role": role, "content": row[key]} for role, key in roles.items()]} for row in ROWS]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats * 62))
    common = ChatDatasetBuilderCommonConfig(
        model_name_for_tokenizer=digits.model, renderer_name="role_colon", max_length=32, batch_size=8
    )
    config = supervised.Config(
        log_path=str(tmp_path / "log"),
        model_name=digits.model,
        recipe_name="digits",
        base_url=digits.url,
        dataset_builder=FromConversationFileBuilder(
            common_config=common, file_path=str(tmp_path / "chats.jsonl"), test_size=8
        ),
        learning_rate=5e-3,
        lora_rank=16,
        num_epochs=2,
    )
    asyncio.run(supervised.main(config))
    losses = logged(tmp_path / "log", "train_mean_nll")
    assert losses[-1] < 0.25 * losses[0]


class Successor(problem_env.ProblemEnv):
    def __init__(self, row, renderer):
        super().__init__(renderer, format_coef=0.0)
        self.row = row

    def get_question(self):
        return self.row["question"]

    def get_reference_answer(self):
        return self.row["answer"]

    def check_answer(self, sample_str):
        return sample_str == self.row["answer"]

    def check_format(self, sample_str):
        return True


class Successors(types.RLDataset):
    def __init__(self, renderer):
        self.renderer = renderer

    def __len__(self):
        return 30

    def get_batch(self, index):
        return [problem_env.ProblemGroupBuilder(functools.partial(Successor, row, self.renderer), 16) for row in ROWS]


@chz.chz
class SuccessorsBuilder(types.RLDatasetBuilder):
    model: str

    async def __call__(self):
        return Successors(renderers.get_renderer("role_colon", get_tokenizer(self.model))), None


def test_cookbook_rl(digits, tmp_path):
    config = rl.Config(
        log_path=str(tmp_path),
        model_name=digits.model,
        recipe_name="digits",
        base_url=digits.url,
        dataset_builder=SuccessorsBuilder(model=digits.model),
        learning_rate=1e-3,
        lora_rank=16,
        max_tokens=1,
        num_groups_to_log=0,
        rollout_json_export=False,
    )
    asyncio.run(rl.main(config))
    rewards = logged(tmp_path, "env/all/reward/total")
    assert mean(rewards[-5:]) > mean(rewards[:5]) + 0.15
