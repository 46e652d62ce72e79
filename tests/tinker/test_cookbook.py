"""tinker-cookbook's recipes, with their own losses and samplers, on a tiny model and its data."""

import asyncio
import functools
import json
from statistics import mean

import chz
import datasets
import pytest
from tinker_cookbook import renderers, tokenizer_utils
from tinker_cookbook.distillation import datasets as distillation_data
from tinker_cookbook.distillation import train_off_policy
from tinker_cookbook.recipes import rl_loop, sl_loop
from tinker_cookbook.recipes.distillation import on_policy_distillation
from tinker_cookbook.recipes.math_rl import train as math_rl
from tinker_cookbook.recipes.preference.dpo import train as dpo
from tinker_cookbook.rl import problem_env, types
from tinker_cookbook.supervised import train as supervised
from tinker_cookbook.supervised.data import FromConversationFileBuilder
from tinker_cookbook.supervised.types import ChatDatasetBuilderCommonConfig
from tinker_cookbook.utils import cost_estimation
from transformers import AutoTokenizer

from digits import ROWS, save_model
from programs import json_lines
from served import Server

NAME = "Qwen/Qwen3.5-9B-Base"  # Some recipes take only a name whose renderer they know.
CHATS = [
    {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]}
    for row in ROWS
]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cookbook")
    model, teacher = save_model(folder / "model"), save_model(folder / "teacher", seed=1)
    tokenizer_utils.register_tokenizer(NAME, lambda: AutoTokenizer.from_pretrained(model))
    with Server(
        model, folder, f"serve.model_name={NAME}", f"serve.base_models={teacher}", "serve.max_models=99"
    ) as server:
        server.teacher = str(teacher)
        yield server
    tokenizer_utils.unregister_tokenizer(NAME)


@pytest.fixture
def common(digits, tmp_path, monkeypatch):
    """What every recipe is told. The cookbook would also download the hosted service's price list."""
    monkeypatch.setattr(cost_estimation, "load_model_pricing", lambda **_: None)
    return {"model_name": NAME, "base_url": digits.url, "log_path": str(tmp_path / "log")}


@pytest.fixture
def logged(tmp_path):
    return lambda name: [row[name] for row in json_lines((tmp_path / "log/metrics.jsonl").read_text()) if name in row]


@pytest.fixture
def serve_rows(monkeypatch):
    """Stands in for whichever data set a recipe loads."""

    def serve(rows):
        table = datasets.Dataset.from_list(rows)

        def load(*_, split=None):
            return table if split else datasets.DatasetDict(train=table, test=table)

        monkeypatch.setattr(datasets, "load_dataset", load)
        monkeypatch.setattr(distillation_data, "load_dataset", load)

    return serve


def chat_builder(folder, copies, **options):
    (folder / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in CHATS * copies))
    settings = ChatDatasetBuilderCommonConfig(
        model_name_for_tokenizer=NAME, renderer_name="role_colon", max_length=32, batch_size=8
    )
    return FromConversationFileBuilder(common_config=settings, file_path=str(folder / "chats.jsonl"), **options)


def test_supervised(common, logged, tmp_path):
    builder = chat_builder(tmp_path, 62, test_size=8)
    config = supervised.Config(
        **common, recipe_name="digits", dataset_builder=builder, learning_rate=5e-3, lora_rank=16, num_epochs=2
    )
    asyncio.run(supervised.main(config))
    losses = logged("train_mean_nll")
    assert losses[-1] < 0.25 * losses[0]


def test_sl_loop(common, logged, serve_rows):
    serve_rows(CHATS * 96)
    sl_loop.main(sl_loop.Config(**common, batch_size=16))
    losses = logged("train_mean_nll")
    assert len(losses) == 24
    assert losses[-1] < losses[0]


def test_rl_loop(common, logged, serve_rows, monkeypatch):
    serve_rows(ROWS * 3)
    monkeypatch.setattr(rl_loop, "get_reward", lambda response, answer: float(response == answer))
    rl_loop.main(rl_loop.Config(**common, batch_size=4, group_size=64, max_tokens=1))
    assert [norm > 0 for norm in logged("grad_norm")] == [True] * 3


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
    async def __call__(self):
        return Successors(renderers.get_renderer("role_colon", tokenizer_utils.get_tokenizer(NAME))), None


@pytest.mark.parametrize("steps_ahead", [None, 2])
def test_math_rl(common, logged, monkeypatch, steps_ahead):
    monkeypatch.setattr(math_rl, "get_dataset_builder", lambda **_: SuccessorsBuilder())
    config = math_rl.CLIConfig(
        **common, groups_per_batch=len(ROWS), max_tokens=1, learning_rate=1e-3, sampling_steps_ahead=steps_ahead
    )
    assert config.loss_fn == "stable_reinforce"
    asyncio.run(math_rl.cli_main(config))
    rewards = logged("env/all/reward/total")
    assert mean(rewards[-5:]) > mean(rewards[:5]) + 0.15


def test_dpo(common, logged, serve_rows, monkeypatch):
    serve_rows([{"chosen": "Human: 1 Assistant: 2", "rejected": "Human: 1 Assistant: 0"}] * 32)
    monkeypatch.setattr(dpo, "HHHComparisonBuilder", functools.partial(dpo.HHHComparisonBuilder, test_size=4))
    dpo.cli_main(dpo.CLIConfig(**common, batch_size=4))
    margins = logged("margin")
    assert margins[0] == pytest.approx(0, abs=1e-5)
    assert margins[-1] > 1e-4


def test_on_policy_distillation(common, logged, serve_rows, digits):
    serve_rows(ROWS * 3)
    config = on_policy_distillation.CLIConfig(
        **common, teacher_model=digits.teacher, groups_per_batch=4, group_size=16, max_tokens=4
    )
    asyncio.run(on_policy_distillation.cli_main(config))
    gaps = logged("teacher_kl")
    assert len(gaps) == 3
    assert abs(gaps[0]) > 1e-5  # The student itself would give 0.


def test_off_policy_distillation(common, logged, digits, tmp_path):
    taught = train_off_policy.DatasetWithTeacher(
        dataset_builder=chat_builder(tmp_path, 24),
        teacher_config=distillation_data.TeacherConfig(base_model=digits.teacher),
    )
    config = train_off_policy.Config(
        **common, recipe_name="digits", dataset_configs=[taught], learning_rate=1e-3, batch_size=8, n_teacher_targets=3
    )
    asyncio.run(train_off_policy.main(config))
    losses = logged("train/loss:sum")
    assert losses[-1] < losses[0]
