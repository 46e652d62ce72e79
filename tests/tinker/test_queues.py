"""How the server detects retries, limits its queues, and handles a request that never comes."""

import json
import random

import pytest
from tinker.proto import tinker_public_pb2 as wire

from served import wait_until

PROMPT = {"chunks": [{"tokens": [1, 2, 3]}]}


def backward(model, token=2, **fields):
    data = [{"model_input": PROMPT, "loss_fn_inputs": {"target_tokens": {"data": [token]}}}]
    return {"model_id": model, "forward_backward_input": {"data": data, "loss_fn": "cross_entropy"}, **fields}


def step(server, model, **fields):
    return server.result(server.post("optim_step", model_id=model, adam_params={"learning_rate": 0}, **fields))


def refusal(response):
    return response.status_code, response.json().get("detail", "")


def test_a_retry_has_the_same_content_in_any_order(server):
    made = server.create()
    body = backward(made, seq_id=1)
    first = server.post("forward_backward", **body)
    respelt = json.dumps(dict(reversed(body.items())), indent=2)
    assert server.http.post("forward_backward", content=respelt).json() == first
    status, cause = refusal(server.http.post("forward_backward", json=backward(made, token=3, seq_id=1)))
    assert (status, "another request has used this seq_id" in cause) == (422, True)

    saves = [{"model_id": made, "seq_id": 2, "sampling_session_seq_id": number} for number in (9, 10)]
    assert server.post("save_weights_for_sampler", **saves[0]) == server.post("save_weights_for_sampler", **saves[1])


def test_a_protobuf_retry_may_order_its_maps_differently(server):
    def send(settings):
        parts = [wire.ForwardBackwardRequest(loss_fn_config={name: value}) for name, value in settings]
        parts.append(wire.ForwardBackwardRequest(model_id=made, seq_id=1, loss_fn="ppo"))
        content = b"".join(part.SerializeToString() for part in parts)
        return server.http.post("forward_backward", content=content, headers={"content-type": "application/x-protobuf"})

    made, settings = server.create(), [(name, 1.0) for name in "abcdefgh"]
    for seed in range(4):
        assert send(random.Random(seed).sample(settings, len(settings))).json() == {"request_id": f"{made}:1"}
    assert send([("a", 2.0), *settings[1:]]).status_code == 422


@pytest.mark.parametrize("fields", [{}, {"seq_id": 0}])
def test_a_retry_without_a_seq_id_does_not_apply_twice(server, fields):
    made = server.create()
    first = server.post("forward_backward", **backward(made, **fields))
    server.result(server.post("save_weights_for_sampler", model_id=made, sampling_session_seq_id=0, **fields))
    status, cause = refusal(server.http.post("forward_backward", json=backward(made, **fields)))
    assert (status, f"may be a retry of {first['request_id']}" in cause) == (422, True)
    server.result(first)
    once = step(server, made, **fields)["metrics"]["grad_norm"]
    assert once > 0

    for _ in range(2):  # A client that has fetched the result is not retrying.
        server.result(server.post("forward_backward", **backward(made, **fields)))
    assert step(server, made, **fields)["metrics"]["grad_norm"] == pytest.approx(2 * once)


def test_a_flood_of_samples_leaves_room_for_training(start):
    server = start("serve.max_pending=2")
    made = server.create()
    endless = {"base_model": server.model, "prompt": PROMPT, "num_samples": 4096, "sampling_params": {"stop": []}}
    for _ in range(2):
        server.post("asample", **endless)
    server.post("forward_backward", **backward(made, seq_id=1))
    assert step(server, made, seq_id=2)["metrics"]["grad_norm"] > 0
    status, cause = refusal(server.http.post("asample", json=endless))
    assert (status, "serve.max_pending (2) sampling requests" in cause) == (429, True)


def test_back_pressure_counts_bytes(start):
    def send(seq_id):
        return server.http.post("forward_backward", content=json.dumps(backward(made, seq_id=seq_id)).ljust(1 << 20))

    server = start("serve.max_body_mb=1")
    made = server.create()
    waiting = [send(seq_id).json() for seq_id in range(2, 18)]
    status, cause = refusal(send(18))
    assert (status, "16 times serve.max_body_mb (1)" in cause) == (429, True)
    assert send(17).json() == waiting[-1]
    assert send(1).status_code == 200
    assert "loss_fn_outputs" in server.result(waiting[-1])
    assert send(18).status_code == 200


@pytest.mark.parametrize("sent", [(1, 3), (3,)])
def test_a_step_that_lacks_part_of_its_batch_is_skipped(start, sent):
    server = start("serve.session_timeout_seconds=2")
    made = server.create()
    for seq_id in sent:
        server.post("forward_backward", **backward(made, seq_id=seq_id))

    def has_given_up():
        server.post("session_heartbeat", session_id=made.split(":")[0])
        return "never came" in server.log.read_text()

    wait_until(has_given_up)
    assert "the step was skipped" in step(server, made, seq_id=4)["error"]
    assert step(server, made, seq_id=5)["metrics"]["grad_norm"] == 0
