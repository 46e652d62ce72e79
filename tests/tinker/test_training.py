"""Losses, gradients and updates, against PyTorch."""

import json
import random
import re

import pytest
import tinker
import torch
from peft import PeftModel
from safetensors.torch import load_file

import tiny_models
from served import (
    all_logprobs,
    assert_close,
    assert_same_gradient,
    cross_entropy,
    datum,
    gradient_of,
    logprobs,
    outputs,
    probe,
    random_tokens,
    reference,
    tensor,
    text_data,
    train,
)


def gspo(lp, q, a, in_ratio):
    ratio = ((lp.detach() - q)[in_ratio].mean().nan_to_num() + lp - lp.detach()).exp()
    return -torch.min(ratio * a, ratio.clamp(0.97, 1.03) * a)


def dppo(lp, q, a):
    rise = lp.exp() - q.exp()
    return -(lp - q).exp() * a * torch.where(a > 0, rise <= 2e-4, rise >= -1e-4)


LOSSES = {
    "importance_sampling": (None, lambda lp, q, a: -(lp - q).exp() * a),
    "ppo": (None, lambda lp, q, a: -torch.min((lp - q).exp() * a, (lp - q).exp().clamp(0.8, 1.2) * a)),
    "cispo": (
        {"clip_low_threshold": 0.9, "clip_high_threshold": 1.5},
        lambda lp, q, a: -(lp - q).exp().clamp(0.9, 1.5).detach() * lp * a,
    ),
    "gspo": ({"clip_low_threshold": 0.97, "clip_high_threshold": 1.03}, lambda lp, q, a: gspo(lp, q, a, a != 0)),
    "dppo": ({"delta_low": 1e-4, "delta_high": 2e-4}, dppo),
    "dro": ({"beta": 0.3}, lambda lp, q, a: -(lp * a - 0.15 * (lp - q) ** 2)),
}


def rollouts(model):
    """Groups with each way of leaving out the prompt, in any order, and a response without an advantage."""
    chance = random.Random(0)
    data = []
    for style in ("shifted", "zero targets", "response only"):
        for size in (1, 5):
            prompt = random_tokens(chance, chance.randint(4, 30))
            for sample in range(size):
                whole = prompt + random_tokens(chance, chance.randint(1, 30))
                lead = 0 if style == "response only" else len(prompt) - 1
                response = whole[len(prompt) :]
                targets = ([0] * lead if style == "zero targets" else prompt[len(prompt) - lead :]) + response
                own = logprobs(model, datum(whole[:-1], response)).tolist()
                advantages = [0.0 if sample == 3 else chance.uniform(-1, 1) for _ in response]
                old = [value + chance.uniform(-0.6, 0.6) for value in own]
                data.append(
                    datum(whole[:-1], targets, logprobs=[0.0] * lead + old, advantages=[0.0] * lead + advantages)
                )
    chance.shuffle(data)
    return data


@pytest.mark.parametrize("name", LOSSES)
def test_rl_loss(server, model, name):
    config, formula = LOSSES[name]
    theirs, client = reference(model), server.trainer()
    data = rollouts(theirs)
    expected = [logprobs(theirs, given) for given in data]
    terms = [
        formula(own, tensor(given, "logprobs"), tensor(given, "advantages"))
        for own, given in zip(expected, data, strict=True)
    ]
    loss = torch.cat(terms).sum()
    loss.backward()
    for call in (client.forward, client.forward_backward):
        result = call(data, name, config).result()
        assert_close(outputs(result), expected)
        assert_close(outputs(result, "elementwise_loss"), terms, 1e-3)
        assert result.metrics["loss:sum"] == pytest.approx(loss.item(), rel=1e-4, abs=1e-3)
    assert_same_gradient(server.gradient(client), gradient_of(theirs))


def test_cross_entropy_of_any_targets(server, model):
    theirs, client, chance = reference(model), server.trainer(), random.Random(1)
    data = [*text_data(0), datum(random_tokens(chance, 9), random_tokens(chance, 9), weights=[0.5] * 9)]
    loss = cross_entropy(theirs, data)
    loss.backward()
    result = client.forward_backward(data, "cross_entropy").result()
    assert result.metrics["loss:sum"] == pytest.approx(loss.item(), rel=1e-5)
    assert_same_gradient(server.gradient(client), gradient_of(theirs))


def test_gspo_takes_its_ratio_over_the_mask(server, model):
    theirs, client = reference(model), server.trainer()
    own = logprobs(theirs, datum([1, 2, 3, 4], [2, 3, 4, 5]))
    old, advantages = own.detach() + torch.tensor([9, 0.5, -0.2, -0.1]), torch.tensor([0, 0, 1.0, -2.0])

    def masked(*mask):
        inputs = {"logprobs": old.tolist(), "advantages": advantages.tolist(), "sequence_ratio_mask": mask}
        return client.forward([datum([1, 2, 3, 4], [2, 3, 4, 5], **inputs)], "gspo", LOSSES["gspo"][0]).result()

    assert_close(outputs(masked(0, 1, 1, 1), "elementwise_loss"), [gspo(own, old, advantages, slice(1, None))])
    with pytest.raises(tinker.RequestFailedError, match="sequence_ratio_mask leaves that token out"):
        masked(0, 1, 0, 1)


def test_several_targets_for_a_token(server, model):
    theirs, client, chance = reference(model), server.trainer(), torch.Generator().manual_seed(0)
    data, expected, terms = [], [], []
    for shape, density in [((7, 3), 1), ((7, 3), 1), ((7,), 1), ((5, 40), 0.05), ((2, 1), 0)]:
        kept = torch.rand(shape, generator=chance) < density  # The SDK sends a tensor of mostly zeros as sparse.
        kept[:2] = False
        targets, weights = (
            torch.randint(300, shape, generator=chance) * kept,
            torch.randn(shape, generator=chance) * kept,
        )
        tokens = [3, 1, 4, 1, 5, 9, 2]
        inputs = {"target_tokens": targets, "weights": weights}
        data.append(tinker.Datum(model_input=tinker.ModelInput.from_ints(tokens), loss_fn_inputs=inputs))
        own = all_logprobs(theirs, tokens)[-shape[0] :].gather(1, targets.view(shape[0], -1))
        expected.append(own.view(shape))
        terms.append(-(weights.view(shape[0], -1) * own).sum(1))
    assert data[3].loss_fn_inputs["weights"].sparse_crow_indices
    torch.cat(terms).sum().backward()
    for call in (client.forward, client.forward_backward):
        result = call(data, "cross_entropy").result()
        assert_close([output["logprobs"].to_torch() for output in result.loss_fn_outputs], expected)
        assert_close(outputs(result, "elementwise_loss"), terms, 1e-3)
    assert_same_gradient(server.gradient(client), gradient_of(theirs))
    with pytest.raises(tinker.RequestFailedError, match="only cross_entropy takes several targets"):
        client.forward(data, "ppo").result()


def test_custom_loss(server, model):
    def preference(_, scores):
        return -torch.nn.functional.logsigmoid(0.02 * (scores[0].sum() - scores[1].sum())), {}

    theirs, client, data = reference(model), server.trainer(), text_data(2, count=2)
    data = [datum(given.model_input.to_ints(), given.loss_fn_inputs["target_tokens"].data) for given in data]
    preference(data, [logprobs(theirs, given) for given in data])[0].backward()
    client.forward_backward_custom(data, preference).result()
    assert_same_gradient(server.gradient(client), gradient_of(theirs))


def test_updates_use_the_clients_settings(server, model):
    theirs, client = reference(model), server.trainer()
    optimizer = torch.optim.AdamW(theirs.parameters(), lr=3e-3, betas=(0.7, 0.8), eps=1e-3, weight_decay=0.5)
    params = tinker.AdamParams(learning_rate=3e-3, beta1=0.7, beta2=0.8, eps=1e-3, weight_decay=0.5, grad_clip_norm=2.0)
    steps = []
    for seed in range(3):  # Nothing is waited for, so the server must keep the order.
        client.forward_backward(text_data(seed), "cross_entropy")
        steps.append(client.optim_step(params))
    for seed, step in enumerate(steps):
        optimizer.zero_grad()
        cross_entropy(theirs, text_data(seed)).backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2.0)
        optimizer.step()
        assert step.result().metrics["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
    saved = load_file(server.folder(client.save_state("after").result().path) / "model.safetensors")
    assert_close([saved[name] for name, _ in theirs.named_parameters()], theirs.parameters(), 1e-5)
    row = json.loads((server.run / "metrics.jsonl").read_text().splitlines()[-1])
    assert row["policy/lr"] == 3e-3


def test_a_chunked_batch_gives_the_gradient_of_a_small_split(server):
    client, data = server.trainer(), text_data(3, count=2100, longest=3)
    whole = client.forward_backward(data, "cross_entropy").result()
    chunked = server.gradient(client)
    parts = [client.forward_backward(data[first : first + 300], "cross_entropy") for first in range(0, 2100, 300)]
    assert_close(outputs(whole), [output for part in parts for output in outputs(part.result())])
    assert_same_gradient(chunked, server.gradient(client))


def test_adapters_match_peft_and_leave_each_other_alone(server, model):
    first, second = server.trainer(4, seed=1), server.trainer(8, train_attn=False, train_unembed=False)
    untouched = probe(second)
    train(first, range(2))
    assert_close(probe(second), untouched, 0)
    train(second, range(2))
    for client in (first, second):
        folder = server.folder(client.save_weights_for_sampler("trained").result().path)
        theirs = PeftModel.from_pretrained(reference(model), folder, is_trainable=True)
        assert_close(probe(client), [logprobs(theirs, given) for given in text_data(99)])
        cross_entropy(theirs, text_data(5)).backward()
        client.forward_backward(text_data(5), "cross_entropy")
        expected = {name.replace(".default", ""): part for name, part in gradient_of(theirs).items()}
        assert_same_gradient(server.gradient(client), expected)


@pytest.mark.parametrize("apart", [False, True])
def test_skyrl_critic(server, model, apart, start, tmp_path):
    if apart:
        config = tiny_models.CONFIGS["qwen3"]()
        model = tiny_models.save(tiny_models.random_model(config), tmp_path / "critic")
        server = start("cluster.launcher=local", "critic.workers=2", f"critic.path={model}")
        train(server.trainer(4), [0])
    critic, theirs, chance = server.critic(), reference(model), random.Random(4)
    saved = load_file(server.folder(critic.save_state("start").result().path) / "critic/model.safetensors")
    head = {name: weight.requires_grad_() for name, weight in saved.items() if name.startswith("score.")}
    data, expected, losses = [], [], []
    for length in (1, 4, 9):
        tokens = random_tokens(chance, length + 6)
        hidden = theirs.model(torch.tensor([tokens[:-1]])).last_hidden_state[0, -length:]
        values = torch.nn.functional.linear(hidden, head["score.weight"], head.get("score.bias"))[:, 0]
        old = values.detach() + torch.tensor([chance.uniform(-0.5, 0.5) for _ in range(length)])
        returns = torch.tensor([chance.uniform(-1, 1) for _ in range(length)])
        clipped = old + (values - old).clamp(-0.2, 0.2)
        losses.append(0.5 * torch.max((values - returns) ** 2, (clipped - returns) ** 2).mean())
        expected.append(values)
        data.append(
            datum(tokens[:-1], tokens[-length:], weights=[1.0] * length, values=old.tolist(), returns=returns.tolist())
        )
    bare = [datum(given.model_input.to_ints(), given.loss_fn_inputs["target_tokens"].data) for given in data]
    assert_close(outputs(critic.forward(bare, "ppo").result(), "values"), expected)
    torch.stack(losses).mean().backward()
    for part in (data[:1], data[1:]):
        critic.forward_backward(part, "ppo", {"value_clip": 0.2}).result()
    gradients = gradient_of(theirs) | {name: weight.grad for name, weight in head.items()}
    assert_same_gradient(server.gradient(critic, "critic"), gradients)
    path = critic.save_weights_for_sampler("end").result().path
    loaded = server.result(server.post("load_weights", model_id=server.create(model_role="critic"), path=path))
    assert loaded.get("path") == path, loaded
    if apart:
        assert re.search(r"critic 1 +running", server.troupe("status"))
        server.stop()


def test_json_requests_run_in_order_and_once(server, model):
    def backward(seq_id):
        inputs = {"target_tokens": {"data": [2, 3], "dtype": "int64"}, "weights": {"data": [1, 1], "dtype": "float32"}}
        data = [{"model_input": {"chunks": [{"type": "encoded_text", "tokens": [1, 2]}]}, "loss_fn_inputs": inputs}]
        work = {"data": data, "loss_fn": "cross_entropy"}
        return server.post("forward_backward", model_id=made, seq_id=seq_id, forward_backward_input=work)

    made, theirs = server.create(), reference(model)
    step = server.post("optim_step", model_id=made, seq_id=3, adam_params={})
    second = backward(2)
    assert backward(2) == second
    first = backward(1)
    expected = all_logprobs(theirs, [1, 2])[[0, 1], [2, 3]]
    assert_close([server.result(first)["loss_fn_outputs"][0]["logprobs"]["data"]], [expected])
    (-2 * expected.sum()).backward()
    norm = torch.stack([part.norm() for part in gradient_of(theirs).values()]).norm().item()
    assert server.result(step)["metrics"]["grad_norm"] == pytest.approx(norm, rel=1e-4)

    assert backward(1) == first
    assert server.post("optim_step", model_id=made, seq_id=3, adam_params={}) == step
    assert (
        server.result(server.post("optim_step", model_id=made, seq_id=4, adam_params={}))["metrics"]["grad_norm"] == 0
    )
    reused = server.http.post("optim_step", json={"model_id": made, "seq_id": 1, "adam_params": {}})
    assert reused.status_code == 422
    assert "another request has used this seq_id" in reused.text
