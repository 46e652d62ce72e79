"""Losses and advantages in Python, against the built-in ones."""

import sys

import pytest
import torch

import troupe
from package_support import TINY, own_folders  # noqa: F401
from programs import TROUPE, run
from reference import Checkpoint, assert_gradients_match
from revealed import RATE, revealed_gradients
from tiny_models import PROMPTS


def ppo(logprobs, old_logprobs, advantages):
    ratio = (logprobs - old_logprobs).exp()
    unclipped, clipped = -advantages * ratio, -advantages * ratio.clamp(0.8, 1.2)
    return {"loss": torch.maximum(unclipped, clipped), "clipped": clipped > unclipped}


def gspo(logprobs, old_logprobs, advantages, mask):
    """Its gradient passes through a whole response's mean."""
    ratio = (((logprobs - old_logprobs) * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)).exp()
    return torch.maximum(-advantages * ratio, -advantages * ratio.clamp(0.8, 1.2))


def one_step(start, name, policy=None, **settings):
    return troupe.train(
        model=start.folder,
        data={"train": [{"prompt": prompt} for prompt in PROMPTS], "chat_template": False},
        run={"dir": name, "steps": 1, "log_samples": "tokens"},
        rollout={"prompts_per_step": len(PROMPTS), "samples_per_prompt": 4, "max_new_tokens": 20, "max_staleness": 0},
        policy={"lr": RATE, "betas": [0, 0], "eps": 1, "grad_clip": 0, **(policy or {})},
        **{"reward": "length", **settings},
    )


def gradients(start, done):
    return revealed_gradients(start.model, Checkpoint(done.folder / "model").model)


@pytest.mark.parametrize(
    ("name", "loss", "policy"),
    [
        ("ppo", ppo, {}),
        ("ppo", ppo, {"workers": 2, "micro_batch_tokens": 40}),
        ("gspo", gspo, {"micro_batch_tokens": 40}),
    ],
)
def test_a_loss_gives_the_built_in_ones_gradient(checkpoints, name, loss, policy):
    start = checkpoints("llama-tied")
    shared = {"entropy_coef": 0.01, "aggregation": "sequence_mean"}
    cluster = {"launcher": "local" if "workers" in policy else "inline"}
    built_in = one_step(start, "built-in", algorithm={**shared, "loss": name})
    own = one_step(start, "own", policy, algorithm=shared, loss=loss, cluster=cluster)
    assert_gradients_match(gradients(start, own), gradients(start, built_in))
    assert own.metrics[0]["policy/loss"] == pytest.approx(built_in.metrics[0]["policy/loss"], abs=1e-6)


def test_clipping_entropy_the_reference_and_masks_reach_a_loss(checkpoints):
    class TwoTurns:
        turns = 0

        def step(self, action):
            self.turns += 1
            return {"observations": "And?", "reward": sum(action.encode()) % 7, "done": self.turns == 2}

    masked = []

    def whole(logprobs, old_logprobs, advantages, entropy, reference_logprobs, mask):
        masked.append(bool((mask == 0).any()))
        assert torch.equal(reference_logprobs != 0, mask != 0)
        terms = ppo(logprobs, old_logprobs, advantages)
        return {**terms, "loss": (terms["loss"] - 0.05 * entropy) / mask}  # What a masked token gets must not matter.

    start = checkpoints("llama-tied")
    shared = {"epochs": 2, "kl": {"coef": 0.1}}
    settings = {"policy": {"lr": 1}, "environment": {"kind": TwoTurns, "max_turn_tokens": 5, "concurrency": 2}}
    built_in = one_step(start, "built-in", algorithm={**shared, "entropy_coef": 0.05}, **settings)
    own = one_step(start, "own", algorithm=shared, loss=whole, **settings)
    assert any(masked)
    assert built_in.metrics[0]["policy/clip_fraction"] > 0.01
    for metric in ("policy/loss", "policy/grad_norm", "policy/clip_fraction", "policy/kl"):
        assert own.metrics[0][metric] == pytest.approx(built_in.metrics[0][metric], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "estimate"),
    [
        ("grpo", lambda rewards: (rewards - rewards.mean()) / (rewards.std() + 1e-6)),
        ("reinforce_pp", lambda token_rewards: token_rewards.flip(1).cumsum(1).flip(1)),
    ],
)
def test_an_advantage_function_gives_the_built_in_ones_values(checkpoints, name, estimate):
    start = checkpoints("llama-tied")
    built_in = one_step(start, "built-in", algorithm={"advantage": name, "whiten": False})
    own = one_step(start, "own", advantage=estimate)
    for sample, expected in zip(own.samples, built_in.samples, strict=True):
        assert sample["advantages"] == pytest.approx(expected["advantages"], abs=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loss": lambda logprobs: logprobs.mean()}, "each token's loss"),
        ({"loss": lambda logprobs: logprobs.detach()}, "no gradient"),
        ({"loss": lambda logprobs: logprobs[:, 1:]}, "for 3 tokens"),
        ({"loss": lambda logits: logits}, "asks for `logits`"),
        ({"loss": lambda reference_logprobs: 0}, "needs algorithm.kl.coef"),
        ({"advantage": lambda rewards: rewards.mean()}, "for each response"),
        ({"advantage": lambda rewards: rewards / 0}, "not finite"),
        ({"advantage": lambda rewards: rewards.nothing}, "AttributeError"),
        ({"algorithm": {"loss": "command"}}, "loss_command: is required"),
    ],
)
def test_a_bad_function_is_refused_before_the_run(given, message, tmp_path):
    with pytest.raises(troupe.InputError, match=message):
        troupe.train(TINY, run={"dir": "run"}, **given)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("piece", ["loss", "advantage"])
def test_a_function_that_fails_later_ends_the_run_with_its_traceback(piece):
    calls = iter(range(200 if piece == "loss" else 30))
    functions = {"loss": lambda logprobs: logprobs * next(calls), "advantage": lambda rewards: rewards * next(calls)}
    with pytest.raises(troupe.RunError, match=f"the {piece} function failed") as raised:
        troupe.train(TINY, run={"dir": "run"}, checkpoint={"every": 1}, **{piece: functions[piece]})
    assert isinstance(raised.value.__cause__, StopIteration)
    assert len(troupe.train(TINY, resume=True, run={"dir": "run", "steps": 6}).metrics) == 6


def test_a_configs_loss_script_travels_to_the_trainer(tmp_path):
    # The launch tries the script, which then removes itself.
    (tmp_path / "loss.py").write_text(
        "import pathlib, troupe_algorithm\n"
        "pathlib.Path(__file__).unlink(missing_ok=True)\n"
        "troupe_algorithm.serve_loss(lambda logprobs, options: {'loss': -logprobs, 'given': float(options['x'])})\n"
    )
    overrides = [
        "algorithm.loss=command",
        f"algorithm.loss_command=[{sys.executable}, loss.py]",
        "algorithm.options.x=3",
    ]
    run(TROUPE, "train", TINY, "run.dir=run", "run.steps=1", "cluster.launcher=local", *overrides)
    assert troupe.Run("run").metrics[0]["loss/given"] == 3
