"""`run.kind: distill` against TRL's divergences, and as a user runs it."""

import json
import shutil

import pytest
import torch
from trl.experimental.async_distillation.async_distillation_trainer import _jsd_loss_chunk
from trl.trainer.distillation_trainer import _chunked_divergence_loss

import troupe
from package_support import TINY, own_folders  # noqa: F401
from programs import GRADIENT_PROBE, json_lines, run, train_one_step
from reference import Checkpoint, assert_gradients_match, gradients_of, response_logits, response_logprobs
from revealed import REVEALING_OPTIMISER, revealed_gradients
from tiny_models import PROMPTS, VOCABULARY

LOCAL = "cluster.launcher=local"


def distil(student, teacher, tmp_path, *overrides):
    """One step, beside a length reward. Gives the samples, the metrics and the gradient."""
    distill = ["run.kind=distill", f"teacher.path={teacher.folder}", "rollout.max_new_tokens=20"]
    folder = train_one_step(tmp_path, student.folder, PROMPTS, *distill, *REVEALING_OPTIMISER, *overrides)
    samples, metrics = (json_lines((folder / f"{name}.jsonl").read_text()) for name in ("samples", "metrics"))
    return samples, metrics[-1], revealed_gradients(student.model, Checkpoint(folder / "model").model)


def logits_of(checkpoint, samples):
    return torch.cat([response_logits(checkpoint.model, each["prompt_ids"], each["response_ids"]) for each in samples])


def exact_kl_of_trl(student, teacher, beta):
    """TRL takes hidden states and a head, for which the logits and the identity serve."""
    head, mask = torch.eye(VOCABULARY), torch.ones(1, len(student))
    return _chunked_divergence_loss(student[None], teacher.detach()[None], head, head, mask, beta)[0]


@pytest.mark.parametrize(
    "layout",
    [
        ["policy.micro_batch_tokens=30", "teacher.micro_batch_tokens=50"],
        [LOCAL, "policy.workers=2", "teacher={workers: 2, tensor_parallel: 2}"],
        [LOCAL, "policy={workers: 2, tensor_parallel: 2}", "teacher={workers: 2, engine: sharded}"],
    ],
    ids=["micro-batches", "split teacher", "split student"],
)
def test_forward_kl_on_the_top_k_matches_trl(checkpoints, tmp_path, layout):
    student, teacher = checkpoints("llama-tied"), checkpoints("qwen3")
    settings = ["teacher={top_k: 8, reward_coef: 0}", "rollout.temperature=0.8", "algorithm.correction.center=true"]
    samples, metrics, actual = distil(student, teacher, tmp_path, *settings, *layout)
    logits, top = logits_of(student, samples), (logits_of(teacher, samples).detach() / 0.8).log_softmax(-1).topk(8)
    candidates = top.indices, top.values, top.values.isfinite()
    loss = _jsd_loss_chunk(logits, torch.eye(VOCABULARY), None, 1.0, None, *candidates, 0.0, 0.8, True, None, 1)[0]
    assert metrics["distill/kl"] == pytest.approx(loss.item() / len(logits), abs=1e-4)
    assert metrics["policy/loss"] == pytest.approx(metrics["distill/kl"], abs=1e-6)
    assert_gradients_match(actual, gradients_of(loss / len(logits), student.model.named_parameters()))


@pytest.mark.usefixtures("both_paths")
def test_forward_kl_on_the_whole_vocabulary_matches_trl(checkpoints, tmp_path):
    student, teacher = checkpoints("llama-tied"), checkpoints("gpt2")
    samples, metrics, actual = distil(student, teacher, tmp_path, f"teacher={{top_k: {VOCABULARY}, reward_coef: 0}}")
    loss = exact_kl_of_trl(logits_of(student, samples), logits_of(teacher, samples), beta=0.0)
    assert metrics["policy/loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert_gradients_match(actual, gradients_of(loss, student.model.named_parameters()))


def test_reverse_kl_on_the_sampled_token_is_trls_on_average(checkpoints, tmp_path):
    student, teacher = checkpoints("llama-tied"), checkpoints("qwen2")
    prompt = student.tokenizer.encode(PROMPTS[1])
    own, taught = (response_logits(each.model, prompt, [0]) for each in (student, teacher))
    responses = [
        {
            "tokens": [token],
            "kept": [],
            "weights": [logprob.exp().item()],
            "columns": {"advantages": [0], "sampler_logprobs": [logprob.item()], "teacher_logprobs": [theirs.item()]},
        }
        for token, (logprob, theirs) in enumerate(zip(own[0].log_softmax(0), taught[0].log_softmax(0), strict=True))
    ]
    request = {"model": str(student.folder), "teacher_coef": 1, "gradient_file": str(tmp_path / "gradient")}
    reply = json.loads(
        run(GRADIENT_PROBE, rows=[request | {"batches": [[{"prompt": prompt, "responses": responses}]]}]).stdout
    )
    values = torch.frombuffer(bytearray((tmp_path / "gradient").read_bytes()), dtype=torch.float32)
    parts = values.split([torch.Size(tensor["shape"]).numel() for tensor in reply["tensors"]])
    actual = {tensor["name"]: part.view(tensor["shape"]) for tensor, part in zip(reply["tensors"], parts, strict=True)}
    loss = exact_kl_of_trl(own, taught, beta=1.0)
    assert reply["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert_gradients_match(actual, gradients_of(loss, student.model.named_parameters()))


def test_reverse_kl_adds_to_a_rewards_advantages(checkpoints, tmp_path):
    student, teacher = checkpoints("llama-tied"), checkpoints("qwen3")
    samples, metrics, actual = distil(student, teacher, tmp_path, "teacher={coef: 0.5, reward_coef: 2}")
    loss, gaps = 0.0, []
    for sample in samples:
        own, taught = (
            response_logprobs(each.model, sample["prompt_ids"], sample["response_ids"]) for each in (student, teacher)
        )
        assert sample["teacher_logprobs"] == pytest.approx(taught.tolist(), abs=1e-4)
        gaps += (own - taught).tolist()
        loss -= ((2 * torch.tensor(sample["advantages"]) + 0.5 * (taught - own).detach()) * own).sum()
    assert any(any(sample["advantages"]) for sample in samples)
    assert metrics["distill/kl"] == pytest.approx(sum(gaps) / len(gaps), abs=1e-4)
    assert_gradients_match(actual, gradients_of(loss / len(gaps), student.model.named_parameters()))


def test_a_teacher_with_another_tokenizer_is_refused(checkpoints):
    with pytest.raises(troupe.InputError, match=r"teacher\.path: its tokenizer differs"):
        troupe.check(TINY, run={"kind": "distill", "dir": "run"}, teacher=checkpoints("qwen2").folder)


@pytest.fixture(scope="module")
def skilled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    return troupe.train(TINY, run={"dir": folder, "steps": 100, "deterministic": True}, policy={"lr": 1e-3}).model


def without_reward(teacher, folder, steps, **more):
    return {
        "run": {"dir": folder, "kind": "distill", "steps": steps, "deterministic": True},
        "model": "builtin:tiny",
        "data": {"train": "builtin:successor", "eval": "builtin:successor:eval", "chat_template": False},
        "rollout": {"prompts_per_step": 32, "samples_per_prompt": 1, "max_new_tokens": 1},
        "policy": {"lr": 1e-3},
        "teacher": teacher,
    } | more


@pytest.mark.parametrize("top_k", [0, 4])
def test_a_student_learns_its_teachers_skill_without_a_reward(skilled, top_k):
    done = troupe.train(**without_reward({"path": skilled, "top_k": top_k}, "run", 150))
    assert done.metrics[-1]["eval/kl"] < done.metrics[0]["eval/initial_kl"] / 4
    assert not any(name.startswith(("reward/", "verdict/")) for name in done.metrics[-1])
    assert {sample["reward"] for sample in done.samples} == {None}
    assert troupe.evaluate(TINY, model=done.model)["eval/accuracy"] >= 0.8


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_a_distillation_with_lora_resumes_bit_for_bit(skilled, launcher):
    more = {"model": {"path": skilled, "lora": {"rank": 2}}, "cluster": {"launcher": launcher}}
    settings = without_reward({"path": "builtin:tiny", "top_k": 4}, "run", 6, checkpoint={"every": 3}, **more)
    whole = [row["distill/kl"] for row in troupe.train(**settings).metrics]
    shutil.rmtree("run/checkpoints/step-000006")
    assert [row["distill/kl"] for row in troupe.train(**settings, resume=True).metrics] == whole
    with pytest.raises(troupe.InputError, match=r"teacher\.path: weights"):
        troupe.train(**settings | {"teacher": {"path": skilled, "top_k": 4}}, resume=True)


def test_a_loss_in_python_is_given_the_teachers_advantages(skilled):
    def reinforce(logprobs, advantages):
        return -advantages * logprobs

    built_in = troupe.train(**without_reward(skilled, "built-in", 1))
    own = troupe.train(**without_reward(skilled, "own", 1), loss=reinforce)
    assert own.metrics[0]["policy/grad_norm"] == pytest.approx(built_in.metrics[0]["policy/grad_norm"], rel=1e-4)


def test_a_source_with_a_reward_mixes_with_one_that_only_the_teacher_judges(skilled):
    sources = {
        "graded": {"path": "builtin:successor", "reward": lambda responses: [2] * len(responses)},
        "plain": [{"prompt": "1"}],
    }
    more = {"data": {"train": sources, "chat_template": False}, "rollout": {"max_new_tokens": 1}}
    done = troupe.train(**without_reward(skilled, "run", 1, **more))
    assert {(sample["source"], sample["reward"]) for sample in done.samples} == {("graded", 2), ("plain", None)}
    assert [done.metrics[0][name] for name in ("reward/mean", "reward/abstained", "tokens/trained")] == [2, 0, 64]
