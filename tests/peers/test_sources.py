"""Named training sources, epochs, solved prompts and the stages of a curriculum, as a user runs them."""

import collections
import json
import subprocess

import pytest

import troupe
from package_support import TINY, own_folders, wait_until  # noqa: F401
from programs import TROUPE


def digits(count, prompt="prompt", label="label"):
    return [{prompt: f"{row}>", label: str(row + 1)} for row in range(count)]


def test_sources_keep_their_weights_and_epochs_across_kills(tmp_path):
    sizes, weights = {"a": 5, "b": 7, "c": 2}, {"a": 3, "b": 1, "c": 0.5}
    for name, size in sizes.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in digits(size)))
    sources = {name: {"path": f"{name}.jsonl", "weight": weight} for name, weight in weights.items()}
    config = {"extends": str(TINY), "run": {"dir": "run"}, "data": {"train": sources}, "checkpoint": {"every": 3}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    command, metrics = [TROUPE, "train", "config.yaml", "--resume"], tmp_path / "run/metrics.jsonl"
    for steps in (8, 20):
        with subprocess.Popen([*command, "run.steps=100000"]) as process:
            wait_until(lambda least=steps: metrics.exists() and metrics.read_text().count("\n") >= least)
            process.kill()
    steps = metrics.read_text().count("\n") + 10
    subprocess.run([*command, f"run.steps={steps}"], check=True)

    groups = [(each["source"], each["epoch"], each["row"]) for each in troupe.Run("run").samples if each["sample"] == 0]
    assert len(groups) == 8 * steps
    for name, size in sizes.items():
        own = [(epoch, row) for source, epoch, row in groups if source == name]
        assert len(own) == pytest.approx(len(groups) * weights[name] / sum(weights.values()), abs=1)
        assert len(set(own)) == len(own)
        assert [epoch for epoch, _ in own] == [number // size for number in range(len(own))]
        assert {row for _, row in own} == set(range(size))
    changed = subprocess.run([*command, "data.train.a.weight=4"], capture_output=True, text=True, check=False)
    assert "data.train: sources" in changed.stderr


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_each_source_has_its_own_keys_template_reward_and_metrics(launcher):
    def shouts(completions, answer, **_):
        return [10 + float(label) for label in answer]

    rows = digits(3, "question", "answer")
    own = {"path": rows, "prompt_template": "={{ question }}", "label_key": "answer", "reward": shouts}
    data = {"train": {"own": own, "plain": digits(4)}, "eval": {"own": rows[:1], "other": digits(2)}}
    done = troupe.train(TINY, run={"dir": "run", "steps": 2}, data=data, cluster={"launcher": launcher})
    for sample in done.samples:
        is_own = sample["source"] == "own"
        assert sample["prompt"] == "=" * is_own + f"{sample['row']}>"
        assert sample["reward"] == (11 + sample["row"] if is_own else sample["response"] == sample["label"])
    last = done.metrics[-1]
    assert (last["train/own/responses"], last["train/plain/responses"]) == (32, 32)
    assert last["train/plain/reward"] <= 1 < 11 <= last["train/own/reward"]
    assert last["eval/other/reward"] <= 1 < 11 == last["eval/own/reward"]


def test_a_sources_bad_rows_and_failing_reward_are_named_before_step_1(tmp_path):
    def broken(completions, **_):
        raise KeyError("no such grader")

    sources = {"good": digits(3), "bad": [*digits(2), {"label": "1"}]}
    with pytest.raises(troupe.InputError, match=r"(?s)data\.train\.bad: .*:3"):
        troupe.train(TINY, run={"dir": "run"}, data={"train": sources})
    sources["bad"] = {"path": digits(3), "weight": 1e-6, "reward": broken}
    with pytest.raises(troupe.InputError, match=r"(?s)data\.train\.bad: .*no such grader"):
        troupe.train(TINY, run={"dir": "run"}, data={"train": sources})
    assert not (tmp_path / "run").exists()


def plain_run(folder, data, **more):
    return {
        "model": "builtin:tiny",
        "data": {"train": data, "chat_template": False, "shuffle": False},
        **more,
        "run": {"dir": folder, **more.get("run", {})},
    }


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_epochs_set_the_steps_which_a_reward_is_told(launcher):
    def planned(completions, trainer_state, **_):
        return [trainer_state.max_steps] * len(completions)

    rollout = {"prompts_per_step": 4, "max_new_tokens": 1}
    more = {"run": {"epochs": 3}, "rollout": rollout, "reward": planned, "cluster": {"launcher": launcher}}
    assert [row["reward/mean"] for row in troupe.train(**plain_run("run", digits(6), **more)).metrics] == [5] * 5


def test_solved_prompts_sit_out_across_a_resume():
    def first_is_easy(completions, label, **_):
        return [each == "1" for each in label]

    def train(folder, steps, resume=False):
        rollout = {"prompts_per_step": 2, "max_new_tokens": 1, "max_staleness": 1, "skip_solved": 2}
        more = {"run": {"steps": steps, "deterministic": True}, "rollout": rollout, "reward": first_is_easy}
        done = troupe.train(**plain_run(folder, digits(6), **more), resume=resume)
        return [(sample["epoch"], sample["row"]) for sample in done.samples if sample["sample"] == 0]

    whole = train("whole", 20)
    assert [epoch for epoch, row in whole if row == 0] == [0, 3, 6]
    assert collections.Counter(row for _, row in whole)[5] == 7
    train("parts", 4)
    assert train("parts", 20, resume=True) == whole


@pytest.mark.parametrize("rank", [0, 2])
def test_a_new_run_can_take_a_checkpoints_optimiser(tmp_path, rank):
    rows = digits(8, label="completion")
    start = troupe.train(TINY, run={"dir": "start", "steps": 1}).model

    def train(folder, data, path=start, **more):
        model = {"path": path, "lora": {"rank": rank}, **more}
        settings = plain_run(folder, data, model=model, run={"kind": "sft"}, sft={"batch_size": 2})
        return [row["policy/loss"] for row in troupe.train(**settings).metrics]

    whole = train("whole", {"early": rows[:2], "late": rows[2:]})
    train("first", rows[:2])
    checkpoint = tmp_path / "first/checkpoints/step-000001"
    assert train("second", rows[2:], checkpoint, with_optimizer=True) == whole[1:]
    assert train("afresh", rows[2:], checkpoint) != whole[1:]
    with pytest.raises(troupe.InputError, match="no optimiser state"):
        train("refused", rows, with_optimizer=True)
    with pytest.raises(troupe.InputError, match="another head"):
        model = {"path": checkpoint, "lora": {"rank": rank}, "with_optimizer": True}
        troupe.check(
            **plain_run("refused", [{"chosen": "12", "rejected": "13"}], model=model, run={"kind": "reward_model"})
        )
