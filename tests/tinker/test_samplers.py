"""Sampling clients that follow their model, outlive its memory, or have another base."""

import pytest
import tinker

import tiny_models
from served import all_logprobs, assert_close, datum, logprobs, outputs, prompt_logprobs, reference, train, wait_until

PROMPT = [5, 17, 230, 44, 9, 101]
TEXT = datum(PROMPT[:-1], PROMPT[1:])


def sample(sampler, count=1, top=0, **params):
    prompt, settings = tinker.ModelInput.from_ints(PROMPT), tinker.SamplingParams(**params)
    return sampler.sample(prompt, count, settings, topk_sample_logprobs=top).result().sequences


def stepped_sampler(client, seed, **options):
    """With the log-probabilities that it must give."""
    train(client, [seed])
    expected = outputs(client.forward([TEXT], "cross_entropy").result())
    return client.save_weights_and_get_sampling_client(**options).result(), expected


def copies(server):
    return list((server.run / "evicted-samplers").glob("*/*/[!.]*"))


def test_the_likeliest_tokens_of_a_sample(server, model):
    base = server.service.create_sampling_client(base_model=server.model, record_stability_info=True).result()
    (drawn,) = sample(base, top=3, max_tokens=5, temperature=0.5, stop=[])
    every = all_logprobs(reference(model), PROMPT + drawn.tokens[:-1])[-5:]
    expected = (every / 0.5).log_softmax(-1).topk(3)
    assert [[token for token, _ in row] for row in drawn.topk_logprobs] == expected.indices.tolist()
    assert_close([[value for _, value in row] for row in drawn.topk_logprobs], expected.values, 2e-4)
    (narrow,) = sample(base, top=12, max_tokens=2, top_k=2, stop=[])
    assert [len(row) for row in narrow.topk_logprobs] == [2, 2]
    assert sample(base, max_tokens=1)[0].topk_logprobs is None


@pytest.mark.parametrize("stop", [[], [7, 99], "a"])
def test_an_inflight_client_draws_as_a_snapshot_does(server, stop):
    client = server.trainer(4)
    kinds = [client.save_weights_and_get_sampling_client(kind=kind).result() for kind in ("snapshot", "inflight")]
    whole, sliced = (sample(sampler, 6, top=2, seed=5, stop=stop) for sampler in kinds)
    assert stop or {len(each.tokens) for each in whole} == {250}
    assert [(each.tokens, each.stop_reason) for each in sliced] == [(each.tokens, each.stop_reason) for each in whole]
    assert_close([each.logprobs for each in sliced], [each.logprobs for each in whole])
    assert_close(
        [each.topk_logprobs_np.logprobs for each in sliced], [each.topk_logprobs_np.logprobs for each in whole]
    )


def test_inflight_clients_follow_only_their_models_inflight_saves(server):
    client, other = server.trainer(4), server.trainer(4)
    first, old = stepped_sampler(client, 0, kind="inflight")
    stepped_sampler(other, 1, kind="inflight")
    fixed = [stepped_sampler(client, seed) for seed in range(6)]
    assert_close([prompt_logprobs(first, PROMPT)], old)
    second, new = stepped_sampler(client, 2, kind="inflight")
    for sampler, expected in [(first, new), (second, new), fixed[-1]]:
        assert_close([prompt_logprobs(sampler, PROMPT)], expected)
    server.result(server.post("unload_model", model_id=client.model_id))
    with pytest.raises(tinker.RequestFailedError, match="the model was unloaded"):
        sample(first, max_tokens=1)


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_evicted_samplers_come_back_from_disk(start, launcher):
    server = start("serve.max_samplers=1", f"cluster.launcher={launcher}")
    for rank in (0, 4):
        client = server.trainer(rank)
        made = [stepped_sampler(client, seed) for seed in range(4)]
        wait_until(lambda: len(copies(server)) == 3)
        for sampler, expected in made * 2:
            assert_close([prompt_logprobs(sampler, PROMPT)], expected)
        assert (
            len(sample(client.save_weights_and_get_sampling_client(kind="inflight").result(), stop=[])[0].tokens) == 250
        )
        server.result(server.post("unload_model", model_id=client.model_id))
        wait_until(lambda: not copies(server))
        with pytest.raises(tinker.RequestFailedError, match="the model was unloaded"):
            sample(made[0][0], max_tokens=1)
    server.stop()
    assert not (server.run / "evicted-samplers").exists()


def test_a_sampler_in_bf16_comes_back_from_disk_bit_for_bit(start):
    server = start("serve.max_samplers=1", "run.dtype=bf16")
    client = server.trainer(0)
    made = []
    for seed in range(3):
        sampler, _ = stepped_sampler(client, seed)
        made.append((sampler, prompt_logprobs(sampler, PROMPT)))
    wait_until(lambda: len(copies(server)) == 2)
    assert made[0][1] != made[1][1]
    for sampler, expected in made * 2:
        assert prompt_logprobs(sampler, PROMPT) == expected


@pytest.mark.parametrize("limit", ["max_idle_steps", "sampler_disk_gb"])
def test_the_disk_keeps_the_samplers_that_were_used_last(start, server, limit):
    saved = server.folder(server.trainer(4).save_weights_for_sampler("size").result().path)
    gib = sum(file.stat().st_size for file in saved.iterdir()) / 2**30
    small = start("serve.max_samplers=1", f"serve.{limit}={3 if limit == 'max_idle_steps' else 3.5 * gib}")
    client = small.trainer(4)
    (idle, _), (held, expected) = stepped_sampler(client, 0), stepped_sampler(client, 1)
    for seed in range(10):
        stepped_sampler(client, seed)
        assert_close([prompt_logprobs(held, PROMPT)], expected)
    wait_until(lambda: len(copies(small)) <= 5)
    with pytest.raises(tinker.RequestFailedError, match=rf"evicted.*serve\.{limit}"):
        sample(idle, max_tokens=1)


def test_a_copy_too_large_for_the_disk_leaves_the_others(start, server):
    saved = server.folder(server.trainer(0).save_weights_for_sampler("size").result().path)
    gib = sum(file.stat().st_size for file in saved.iterdir()) / 2**30
    small = start("serve.max_samplers=1", f"serve.sampler_disk_gb={0.9 * gib:.10f}")
    adapter, whole = small.trainer(1), small.trainer(0)
    (held, expected), _ = (stepped_sampler(adapter, seed) for seed in range(2))
    wait_until(lambda: len(copies(small)) == 1)

    def is_gone():
        (large, _), _ = (stepped_sampler(whole, seed) for seed in range(2))
        try:
            sample(large, max_tokens=1)
        except tinker.RequestFailedError as error:
            return "sampler_disk_gb" in str(error)
        return False

    wait_until(is_gone)
    assert_close([prompt_logprobs(held, PROMPT)], expected)


def test_further_bases_and_the_names_of_the_config(start, model, tmp_path, monkeypatch):
    teacher = tiny_models.save(tiny_models.random_model(tiny_models.CONFIGS["qwen3"]()), tmp_path / "teacher")
    (tmp_path / "student").symlink_to(model)
    monkeypatch.chdir(tmp_path)
    server = start("serve.base_models=[./teacher]", path="student")
    listed = tinker.RestClient(base_url=server.url).get_server_capabilities().result().supported_models
    assert [(each.model_name, each.trainable) for each in listed][1:] == [(str(teacher), False)]
    path = server.trainer(4).save_weights_for_sampler("own").result().path

    for name, folder in [("./teacher", teacher), (str(teacher), teacher), ("student", model)]:
        sampler, theirs = server.service.create_sampling_client(base_model=name).result(), reference(folder)
        assert_close([prompt_logprobs(sampler, PROMPT)], [logprobs(theirs, TEXT)])
        for drawn in sample(sampler, 3, max_tokens=8):
            assert_close([drawn.logprobs], [logprobs(theirs, datum(PROMPT + drawn.tokens[:-1], drawn.tokens))])
    with pytest.raises(tinker.RequestFailedError, match="only sample"):
        server.service.create_lora_training_client("./teacher").result()
    with pytest.raises(tinker.UnprocessableEntityError, match="checkpoints are of"):
        server.service.create_sampling_client(path, base_model="./teacher").result()
    server.stop()
