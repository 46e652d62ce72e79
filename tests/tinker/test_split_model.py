"""A server whose model is sharded and tensor-parallel answers as transformers does."""

import pytest

import tiny_models
from served import (
    assert_close,
    assert_same_gradient,
    cross_entropy,
    gradient_of,
    logprobs,
    outputs,
    probe,
    prompt_logprobs,
    ready,
    reference,
    text_data,
    train,
)


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5-moe"])
def test_a_split_model_trains_saves_and_samples(name, start, tmp_path_factory):
    model = tiny_models.save(tiny_models.random_model(tiny_models.CONFIGS[name]()), tmp_path_factory.mktemp(name))
    server = start(
        "cluster.launcher=local",
        "run.device=cpu",
        "policy={engine: sharded, workers: 4, tensor_parallel: 2}",
        "generator.tensor_parallel=2",
        path=model,
    )
    client, adapter, theirs, data = server.trainer(), server.trainer(4), reference(model), text_data(0, count=7)
    cross_entropy(theirs, data).backward()
    result = client.forward_backward(data, "cross_entropy").result()
    assert_close(outputs(result), [logprobs(theirs, given) for given in data])
    assert_same_gradient(server.gradient(client), gradient_of(theirs))

    train(adapter, [0, 1])
    path, expected = adapter.save_state("safe").result().path, probe(adapter)
    assert_close(probe(ready(server.service.create_training_client_from_state(path))), expected)
    first = text_data(99)[0]
    tokens = first.model_input.to_ints() + first.loss_fn_inputs["target_tokens"].data[-1:]
    assert_close([prompt_logprobs(ready(adapter.save_weights_and_get_sampling_client()), tokens)], expected[:1])
    server.stop()
