"""What sampling clients see."""

import pytest
import tinker

from served import all_logprobs, assert_close, datum, logprobs, outputs, prompt_logprobs, ready, reference, train
from tiny_models import STOP_IDS

PROMPT = [5, 17, 230, 44, 9, 101]


def sample(sampler, count=1, **params):
    return (
        sampler.sample(tinker.ModelInput.from_ints(PROMPT), count, tinker.SamplingParams(**params)).result().sequences
    )


@pytest.fixture(scope="module")
def base(server):
    return ready(server.service.create_sampling_client(base_model=server.model))


def test_samples_carry_their_logprobs(base, model):
    theirs, sequences = reference(model), sample(base, 4, max_tokens=12, seed=1)
    for sequence in sequences:
        assert_close([sequence.logprobs], [logprobs(theirs, datum(PROMPT + sequence.tokens[:-1], sequence.tokens))])
    drawn = [sequence.tokens for sequence in sequences]
    assert len({tuple(tokens) for tokens in drawn}) == 4
    assert [sequence.tokens for sequence in sample(base, 4, max_tokens=12, seed=1)] == drawn
    assert sample(base, max_tokens=12)[0].tokens != sample(base, max_tokens=12)[0].tokens
    best = all_logprobs(theirs, PROMPT)[-1].argmax().item()
    for greedy in ({"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}):
        assert sample(base, max_tokens=1, **greedy)[0].tokens == [best]


def test_stops(base):
    (endless,) = sample(base, seed=3, stop=[])
    assert (len(PROMPT + endless.tokens), endless.stop_reason) == (256, "length")
    end = next(place for place, token in enumerate(endless.tokens) if token in STOP_IDS)
    assert end > 2
    (usual,) = sample(base, seed=3)
    assert (usual.tokens, usual.stop_reason) == (endless.tokens[: end + 1], "stop")
    (early,) = sample(base, seed=3, stop=[endless.tokens[2]])
    assert (early.tokens, early.stop_reason) == (endless.tokens[:3], "stop")
    tokenizer = base.get_tokenizer()
    place, text = next((n, t) for n, t in enumerate(map(tokenizer.decode, endless.tokens)) if t and t.isascii())
    assert sample(base, seed=3, stop=text)[0].tokens == endless.tokens[: min(place, end) + 1]


def test_prompt_logprobs(base, model):
    expected = all_logprobs(reference(model), PROMPT[:-1])
    prompt, params = tinker.ModelInput.from_ints(PROMPT), tinker.SamplingParams(max_tokens=1)
    result = base.sample(prompt, 1, params, include_prompt_logprobs=True, topk_prompt_logprobs=3).result()
    assert result.prompt_logprobs[0] is None
    assert_close([result.prompt_logprobs[1:]], [expected[range(5), PROMPT[1:]]])
    assert result.topk_prompt_logprobs[0] is None
    assert [[token for token, _ in row] for row in result.topk_prompt_logprobs[1:]] == expected.topk(3).indices.tolist()
    assert_close([[value for _, value in row] for row in result.topk_prompt_logprobs[1:]], expected.topk(3).values)


@pytest.mark.parametrize("rank", [0, 4])
def test_a_sampler_keeps_the_weights_that_it_was_made_from(server, rank):
    client, made = server.trainer(rank), []
    for step in range(3):
        train(client, [step])
        (expected,) = outputs(client.forward([datum(PROMPT[:-1], PROMPT[1:])], "cross_entropy").result())
        path = client.save_weights_for_sampler(f"step-{step}").result().path
        made += [(ready(client.save_weights_and_get_sampling_client()), expected)]
        made += [(ready(server.service.create_sampling_client(path)), expected)]
    assert (made[0][1] - made[-1][1]).abs().max() > 0.01
    for sampler, expected in made:
        assert_close([prompt_logprobs(sampler, PROMPT)], [expected])


def test_requests_without_a_session_name_their_own_weights(server, base):
    client = server.trainer(4)
    train(client, [0])
    path = client.save_weights_for_sampler("direct").result().path
    request = {
        "prompt": {"chunks": [{"tokens": PROMPT}]},
        "sampling_params": {"max_tokens": 1},
        "prompt_logprobs": True,
    }
    trained = ready(server.service.create_sampling_client(path))
    for source, sampler in [({"base_model": server.model}, base), ({"model_path": path}, trained)]:
        result = server.result(server.post("asample", **request, **source))
        assert_close([result["prompt_logprobs"][1:]], [prompt_logprobs(sampler, PROMPT)])


def test_unloading_a_model_frees_its_samplers(server):
    client, other = server.trainer(4), server.trainer(4)
    gone, stays = (ready(each.save_weights_and_get_sampling_client()) for each in (client, other))
    saved = ready(server.service.create_sampling_client(client.save_weights_for_sampler("kept").result().path))
    server.result(server.post("unload_model", model_id=client.model_id))
    with pytest.raises(tinker.RequestFailedError, match="the model was unloaded"):
        sample(gone, max_tokens=1)
    for sampler in (stays, saved):
        assert len(sample(sampler, max_tokens=1)) == 1


def test_openais_routes_sample_from_a_checkpoint(server):
    client = server.trainer(rank=4)
    train(client, [1, 2])
    path = client.save_weights_for_sampler("chat").result().path
    assert path in [each["id"] for each in server.http.get(server.url + "/oai/api/v1/models").json()["data"]]

    def greedy(name):
        body = {"model": name, "prompt": PROMPT, "max_tokens": 1, "temperature": 0, "logprobs": 0}
        return server.http.post(server.url + "/v1/completions", json=body).json()["choices"][0]["logprobs"]

    (expected,) = sample(ready(server.service.create_sampling_client(model_path=path)), max_tokens=1, temperature=0)
    assert greedy(path)["token_logprobs"] == pytest.approx(expected.logprobs, abs=1e-5)
    assert greedy(server.model)["token_logprobs"] != pytest.approx(expected.logprobs, abs=1e-3)
