"""The cookbook's default loss, against its formula in PyTorch."""

import dataclasses

import pytest
import tinker
import torch

from served import all_logprobs, assert_close, assert_same_gradient, datum, gradient_of, outputs, reference, tensor

PROMPT = [5, 17, 230, 44, 9, 101]
BETWEEN = [8, 9]


def draw(sampler, prompt, count=1, **params):
    settings = tinker.SamplingParams(max_tokens=9, seed=1, stop=[], **params)
    return sampler.sample(tinker.ModelInput.from_ints(prompt), count, settings).result().sequences


def episode(turns, advantage):
    """A datum of turns, each the tokens that were given and then a sampled sequence."""
    tokens, spans, logprobs, advantages = [], [], [], []
    for given, sequence in turns:
        shown = len(given) - (not tokens)
        tokens += given + sequence.tokens
        spans += [tinker.PromptProvenanceSpan(sequence_id=sequence.sequence_id, length=shown)]
        spans += [tinker.SampledProvenanceSpan(sequence_id=sequence.sequence_id, length=len(sequence.tokens))]
        logprobs += [0.0] * shown + sequence.logprobs
        advantages += [0.0] * shown + [advantage] * len(sequence.tokens)
    plain = datum(tokens[:-1], tokens[1:], logprobs=logprobs, advantages=advantages)
    return plain.with_provenance(model_input=spans, loss_fn_inputs=spans)


def token_losses(model, given, temperature, kl):
    def weight(ratio):
        return ratio * ((ratio >= 0.5) & (ratio <= 5))

    every = all_logprobs(model, given.model_input.to_ints())
    own = every.gather(1, tensor(given, "target_tokens")[:, None])[:, 0]
    q, ids = (every.detach() / temperature).softmax(-1).topk(8)
    head = every.gather(1, ids)
    p = head.detach().exp()
    tail = ((1 - q.sum(1)).clamp_min(1e-6) / (1 - p.sum(1)).clamp_min(1e-6))[:, None]
    centre = ((q * weight(p / q) - tail * weight(1 / tail) * p) * head).sum(1)
    gap = own - tensor(given, "logprobs")
    losses = -tensor(given, "advantages") * (weight(gap.detach().exp()) * own - centre) + kl(gap)
    assert centre.abs().max() > 0.01
    return losses * (tensor(given, "logprobs") != 0)


@pytest.mark.parametrize(
    ("config", "kl"),
    [
        (None, lambda gap: -0.01 * gap),
        ({"kl_coeff": 0.3, "kl_estimator": "k3"}, lambda gap: 0.3 * (gap.exp() - 1 - gap)),
        ({"kl_coeff": 0.0}, lambda gap: 0),
    ],
)
def test_the_loss_and_its_gradient(server, model, config, kl):
    client, theirs, temperature = server.trainer(), reference(model), 0.6  # The temperature puts it off policy.
    sampler = client.save_weights_and_get_sampling_client(record_stability_info=True).result()
    first = draw(sampler, PROMPT, 4, temperature=temperature)
    (second,) = draw(sampler, PROMPT + first[0].tokens + BETWEEN, temperature=temperature)
    data = [episode([(PROMPT, first[0]), (BETWEEN, second)], 0.7)]
    data += [episode([(PROMPT, each)], advantage) for each, advantage in zip(first[1:], (-1.0, 0.0, 0.4), strict=True)]
    expected = [token_losses(theirs, given, temperature, kl) for given in data]
    loss = torch.cat(expected).sum()
    loss.backward()
    for call in (client.forward, client.forward_backward):
        result = call(data, "stable_reinforce", config).result()
        assert_close(outputs(result, "elementwise_loss"), expected, 1e-3)
        assert result.metrics["loss:sum"] == pytest.approx(loss.item(), abs=2e-3)
    assert_same_gradient(server.gradient(client), gradient_of(theirs))
    assert server.log.read_text().count("this server's is score centering") == 1


def test_what_it_cannot_train_on(server):
    client = server.trainer(4)
    first, second = draw(client.save_weights_and_get_sampling_client(record_stability_info=True).result(), PROMPT, 2)
    (unrecorded,) = draw(client.save_weights_and_get_sampling_client().result(), PROMPT)
    good = episode([(PROMPT, first)], 1.0)
    everywhere = good.loss_fn_inputs | {"advantages": good.loss_fn_inputs["target_tokens"]}
    for bad, config, cause in [
        (tinker.Datum(good.model_input, good.loss_fn_inputs), None, "needs a SampledProvenanceSpan"),
        (episode([(PROMPT, unrecorded)], 1.0), None, "sample with record_stability_info=True"),
        (
            episode([(PROMPT, dataclasses.replace(first, sequence_id=second.sequence_id))], 1.0),
            None,
            "are not the tokens",
        ),
        (dataclasses.replace(good, loss_fn_inputs=everywhere), None, r"advantages\[0\] is not 0, and no Sampled"),
        (dataclasses.replace(good, loss_fn_input_spans=good.loss_fn_input_spans[1:]), None, "spans cover 9 tokens"),
        (good, {"kl_estimator": "k2"}, "must be k1 or k3"),
        (good, {"kl_coeff": "much"}, "must be a number"),
    ]:
        with pytest.raises(tinker.RequestFailedError, match=cause):
            client.forward([good, bad], "stable_reinforce", config).result()


def test_a_record_lasts_while_it_is_used(start):
    client = start("serve.max_idle_steps=2").trainer(4)
    sampler = client.save_weights_and_get_sampling_client(record_stability_info=True).result()
    used, idle = (episode([(PROMPT, each)], 1.0) for each in draw(sampler, PROMPT, 2))
    for _ in range(4):
        client.forward_backward([used], "stable_reinforce").result()
        client.optim_step(tinker.AdamParams()).result()
    with pytest.raises(tinker.RequestFailedError, match=r"serve\.max_idle_steps"):
        client.forward([idle], "stable_reinforce").result()
