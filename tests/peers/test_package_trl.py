"""TRL's reward functions and scripts, unchanged."""

import copy
import difflib
import runpy
import sys

import datasets
import pytest
import trl
from trl import rewards

import troupe
from package_support import own_folders  # noqa: F401
from programs import ROOT


def rows_of(conversational):
    prompts = [f"What is {number} + 1?" for number in range(2)]
    return datasets.Dataset.from_dict(
        {
            "prompt": [[{"role": "user", "content": text}] for text in prompts] if conversational else prompts,
            "solution": ["$1$", "$2$"],
            "label": [1, None],
            "tags": [["a"], []],
            "response": ["one", "two"],
        }
    )


@pytest.mark.parametrize("conversational", [False, True])
def test_a_function_gets_what_trl_gives_it(checkpoints, conversational):
    start, rows, calls = checkpoints("llama-tied"), rows_of(conversational), []

    def record(**given):
        state = given.pop("trainer_state")
        given["log_metric"]("asked", 2.0)
        given["log_extra"]("verdict", ["seen"] * len(given["prompts"]))
        calls.append({**given, "state": (state.global_step, state.max_steps)})
        return [float(len(ids)) for ids in given["completion_ids"]]

    def by_response():
        """Each response's arguments, with the completion checked against its ids and then left out."""
        found = []
        for call in calls:
            for index, ids in enumerate(call["completion_ids"]):
                text = start.tokenizer.decode(ids, skip_special_tokens=True)
                assert call["completions"][index] == (
                    [{"role": "assistant", "content": text}] if conversational else text
                )
                lists = {name: value[index] for name, value in call.items() if isinstance(value, list)}
                found.append(
                    {**dict.fromkeys(call), **lists, "completions": 0, "completion_ids": 0, "state": call["state"]}
                )
        calls.clear()
        return sorted(found, key=lambda each: each["solution"])

    arguments = {"per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 6, "max_steps": 1}
    config = trl.GRPOConfig("trl", use_cpu=True, bf16=False, save_strategy="no", **arguments)
    trl.GRPOTrainer(str(start.folder), record, config, rows).train()
    expected = by_response()
    done = troupe.train(
        model=start.folder,
        data=rows,
        reward=record,
        run={"dir": "run", "steps": 1},
        rollout={"prompts_per_step": 2, "samples_per_prompt": 4, "max_new_tokens": 6},
    )
    assert by_response() == expected
    assert done.metrics[0]["reward/asked"] == 2
    assert done.samples[0]["texts"] == {"verdict": "seen"}


def test_trls_own_rewards_are_weighted_and_summed(checkpoints):
    start, rows = checkpoints("llama-tied"), rows_of(conversational=True)

    def only_for_the_first(completions, solution, response=None, **kwargs):
        return [0.5 if answer == "$1$" else None for answer in solution]

    functions = [
        rewards.accuracy_reward,
        rewards.think_format_reward,
        rewards.get_soft_overlong_punishment(max_completion_len=400, soft_punish_cache=399),
        rewards.get_repetition_penalty_reward(ngram_size=1),
        only_for_the_first,
    ]
    weights = [1.0, 0.1, 2.0, 0.5, -3.0]
    done = troupe.train(
        model=start.folder,
        data=rows,
        reward=list(zip(functions, weights, strict=True)),
        run={"dir": "run", "steps": 1, "log_samples": "tokens"},
        rollout={"prompts_per_step": 2, "samples_per_prompt": 2, "max_new_tokens": 60},
    )
    assert {"reward/accuracy_reward", "reward/think_format_reward"} <= done.metrics[0].keys()
    for sample in done.samples:
        ids = sample["response_ids"]
        completion = [{"role": "assistant", "content": start.tokenizer.decode(ids, skip_special_tokens=True)}]
        given = {"completions": [completion], "completion_ids": [ids], "solution": [rows[sample["row"]]["solution"]]}
        parts = [function(**copy.deepcopy(given))[0] or 0 for function in functions]
        assert sample["reward"] == pytest.approx(
            sum(part * weight for part, weight in zip(parts, weights, strict=True))
        )


def test_special_tokens_are_left_out_of_completions(checkpoints):
    start, seen = checkpoints("llama-tied"), []

    def record(completions, completion_ids):
        seen.extend(zip(completions, completion_ids, strict=True))
        return [0] * len(completions)

    troupe.train(
        model=start.folder,
        data=rows_of(conversational=False),
        reward=record,
        run={"dir": "run", "steps": 1},
        rollout={
            "prompts_per_step": 2,
            "samples_per_prompt": 32,
            "max_new_tokens": 60,
            "ignore_eos": True,
            "temperature": 100,
        },
    )
    assert any(start.tokenizer.eos_token_id in ids[:-1] for _, ids in seen)
    assert not any(start.tokenizer.eos_token in text for text, _ in seen)


def test_a_script_is_ported_by_its_import_and_its_trainer_call(checkpoints, tmp_path, monkeypatch):
    before, after = (ROOT / "examples/python" / name for name in ("with_trl.py", "with_troupe.py"))
    lines = [path.read_text().splitlines() for path in (before, after)]
    changes = [change for change in difflib.SequenceMatcher(None, *lines).get_opcodes() if change[0] != "equal"]
    imports = max(index for index, line in enumerate(lines[0]) if "import " in line) + 1
    call = next(index for index, line in enumerate(lines[0]) if "GRPOTrainer(" in line)
    assert all(end <= imports or begin >= call for _, begin, end, _, _ in changes)
    monkeypatch.setattr(sys, "argv", ["script", str(checkpoints("llama-tied").folder), "2"])
    for script in (before, after):
        runpy.run_path(str(script))
    assert (tmp_path / "runs/with-trl/checkpoint-2").is_dir()
    assert "reward/brief" in troupe.Run("runs/with-troupe").metrics[1]
