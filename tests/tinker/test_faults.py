"""Bad requests, heavy load, lost clients and lost workers. After each, the server still serves."""

import json
import os
import resource
import signal
from pathlib import Path

import httpx
import pytest
import tinker

from programs import TROUPE, run
from served import (
    assert_close,
    assert_same_gradient,
    connect,
    cross_entropy,
    datum,
    gradient_of,
    logprobs,
    outputs,
    probe,
    prompt_logprobs,
    ready,
    reference,
    text_data,
    train,
    wait_until,
)

PROMPT = tinker.ModelInput.from_ints([1, 2, 3])
BRIEFLY = tinker.SamplingParams(max_tokens=2)
JSON_PROMPT = {"chunks": [{"tokens": [1, 2, 3]}]}


def test_bad_datums(server):
    client = server.trainer(4)
    good = datum([1, 2], [2, 3], weights=[1, 1])
    for bad, loss, config, cause in [
        (datum([1, 331], [2, 3]), "cross_entropy", None, "datum 1: model_input holds the token 331, outside"),
        (datum([1, 2], [2, -1]), "cross_entropy", None, "datum 1: target_tokens holds -1, outside"),
        (datum([1, 2], [2, 3], weights=[1]), "cross_entropy", None, "weights has 1 entries, and target_tokens 2"),
        (datum([1], [2, 3]), "cross_entropy", None, "target_tokens has 2 entries, and model_input 1"),
        (datum([1] * 257, [1]), "cross_entropy", None, "context holds 256"),
        (datum([1], [2], weights=[float("nan")]), "cross_entropy", None, r"weights\[0\] is not finite"),
        (datum([1], [2], advantages=[1]), "cross_entropy", None, "does not read the input 'advantages'"),
        (good, "hinge", None, "unknown loss_fn 'hinge'; a policy takes cispo, cross_entropy"),
        (good, "ppo", None, "ppo needs the input advantages"),
        (good, "ppo", {"beta": 1.0}, "ppo has no setting 'beta'"),
    ]:
        with pytest.raises(tinker.RequestFailedError, match=cause):
            client.forward_backward([good, bad], loss, config).result()
    with pytest.raises(tinker.RequestFailedError, match="the step was skipped"):
        client.optim_step(tinker.AdamParams()).result()
    client.forward_backward([datum([1, 2], [2, 3], weights=[0, 0])], "cross_entropy").result()
    assert client.optim_step(tinker.AdamParams()).result().metrics["grad_norm"] == 0
    with pytest.raises(tinker.RequestFailedError, match="beta1 must be below 1"):
        client.optim_step(tinker.AdamParams(beta1=1.0)).result()
    train(client, [0])


def test_what_the_server_lacks_is_refused_by_name(server):
    with pytest.raises(tinker.RequestFailedError, match=r"base_model is 'other'.*serve\.model_name"):
        ready(server.service.create_lora_training_client("other"))
    with pytest.raises(tinker.RequestFailedError, match="cannot be created: LoRA's rank"):
        server.trainer(10_000)
    client = server.trainer(4)
    sampler = ready(client.save_weights_and_get_sampling_client())
    with pytest.raises(tinker.RequestFailedError, match="prompt_alt_tokens_k is not supported"):
        sampler.sample(PROMPT, 1, BRIEFLY, prompt_alt_tokens_k=2).result()
    with pytest.raises(tinker.RequestFailedError, match="prompt holds the token 999"):
        sampler.sample(tinker.ModelInput.from_ints([999]), 1, BRIEFLY).result()
    assert len(sampler.sample(PROMPT, 2, BRIEFLY).result().sequences) == 2


def test_tensors_that_do_not_fit_their_shape(server):
    made, sparse = server.create(), {"data": [1], "sparse_crow_indices": [0, 1], "sparse_col_indices": [2]}
    for targets, cause in [
        ({"data": [1, 2, 3], "shape": [2, 2]}, "has 3 entries, and its shape says 2 by 2"),
        ({"data": [1], "shape": [1, 1, 1]}, "more than two dimensions"),
        (sparse | {"shape": [1, 2]}, "its indices do not fit"),
        (sparse | {"shape": [1, 2**40]}, "send it in parts"),
    ]:
        data = [{"model_input": JSON_PROMPT, "loss_fn_inputs": {"target_tokens": targets}}]
        future = server.post("forward", model_id=made, forward_input={"data": data, "loss_fn": "cross_entropy"})
        assert cause in server.result(future)["error"]


def test_a_model_that_diverges_fails_alone(server):
    client = server.trainer()
    healthy = ready(client.save_weights_and_get_sampling_client())
    train(client, [0], lr=1e38)
    with pytest.raises(tinker.RequestFailedError, match="not finite"):
        ready(client.save_weights_and_get_sampling_client()).sample(PROMPT, 2, BRIEFLY).result()
    with pytest.raises(tinker.RequestFailedError, match="step was skipped"):
        train(client, [1])
    healthy.sample(PROMPT, 2, BRIEFLY).result()


def test_malformed_requests(server):
    protobuf = {"content-type": "application/x-protobuf"}
    for route, content, headers, status, cause in [
        ("optim_step", b"{", {}, 422, "not valid JSON"),
        ("optim_step", b"[" * 100_000, {}, 422, "nested too deeply"),
        ("optim_step", b'{"model_id": 3}', {}, 422, "model_id must be text"),
        ("optim_step", b'{"model_id": "x"}', {}, 404, "no model x"),
        ("forward_backward", b"\xff\xff\xff", protobuf, 422, "not a protobuf"),
        ("forward_backward", b"x", {"content-encoding": "zstd"}, 415, "no compressed bodies"),
        ("forward_backward", bytes(65 << 20), protobuf, 413, "serve.max_body_mb"),
        ("create_session", b"{}", {"origin": "http://localhost"}, 403, "web pages"),
        ("create_session", b"{}", {"host": "other.invalid"}, 403, "must be called localhost"),
        ("retrieve_future", b'{"request_id": "x"}', {}, 410, "no result for x"),
        ("copy_weights", b"{}", {}, 404, "copy_weights is not supported"),
    ]:
        response = server.http.post(route, content=content, headers=headers)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    with connect(server) as line:
        line.sendall(b"hello\r\n\r\n")
        assert line.recv(100).startswith(b"HTTP/1.1 400")
    with connect(server) as line:
        line.sendall(b"POST /api/v1/optim_step HTTP/1.1\r\nContent-Length: 100\r\n\r\n{")
    wait_until(lambda: "went away in the middle of a request" in server.log.read_text())
    train(server.trainer(4), [0])


def test_two_thousand_samples_at_once(server):
    sampler = ready(server.service.create_sampling_client(base_model=server.model))
    futures = [sampler.sample(PROMPT, 1, tinker.SamplingParams(max_tokens=4, stop=[], seed=n)) for n in range(2000)]
    assert {len(future.result().sequences[0].tokens) for future in futures} == {4}


def test_two_thousand_polls_take_no_threads(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    made, process = server.create(), Path(f"/proc/{server.process.pid}")
    body = json.dumps(server.post("optim_step", model_id=made, seq_id=2, adam_params={}))
    threads = len(list((process / "task").iterdir()))
    lines = [connect(server) for _ in range(2000)]
    for line in lines:
        line.sendall(f"POST /api/v1/retrieve_future HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    wait_until(lambda: len(list((process / "fd").iterdir())) > 2000)
    assert len(list((process / "task").iterdir())) <= threads
    lines.pop().close()
    server.post("optim_step", model_id=made, seq_id=1, adam_params={})
    for line in lines:
        with line:
            assert line.recv(1000).startswith(b"HTTP/1.1 200")


def test_back_pressure_and_a_client_that_vanishes(start):
    server = start("serve.max_pending=2", "serve.max_models=1", "serve.session_timeout_seconds=2")
    made = server.create()
    stuck = [server.post("optim_step", model_id=made, seq_id=number, adam_params={}) for number in (2, 3)]
    assert server.http.post("optim_step", json={"model_id": made, "seq_id": 4, "adam_params": {}}).status_code == 429
    server.post("asample", base_model=server.model, prompt=JSON_PROMPT, sampling_params={"max_tokens": 1})
    assert "seq_id 1 never came" in server.result(stuck[0])["error"]
    wait_until(lambda: "its client was silent" in server.log.read_text())
    late = server.post("optim_step", model_id=made, seq_id=4, adam_params={})
    assert "silent for serve.session_timeout_seconds" in server.result(late)["error"]

    other = server.create()
    session = other.split(":")[0]
    crowded = server.post("create_model", session_id=session, model_seq_id=1, base_model=server.model)
    assert "serve.max_models" in server.result(crowded)["error"]
    assert server.result(server.post("unload_model", model_id=other)) == {"type": "unload_model", "model_id": other}
    server.create(session, 2)
    request = {"base_model": server.model, "prompt": JSON_PROMPT, "sampling_params": {"max_tokens": 1}}
    result = server.result(server.post("asample", **request, prompt_logprobs=True, prompt_logprobs_last_n=1))
    assert [value is None for value in result["prompt_logprobs"]] == [True, True, False]


def test_key(start, tmp_path):
    key = tmp_path / "key"
    key.write_text("tml-0123456789abcdef\n")
    server = start(f"serve.api_key_file={key}")
    assert server.http.get("healthz").status_code == 200
    assert server.http.post("create_session", json={}).status_code == 401
    with pytest.raises(tinker.AuthenticationError, match=r"serve\.api_key_file"):
        tinker.RestClient(base_url=server.url, api_key="tml-0123456789abcdeX").get_server_capabilities().result()
    service = tinker.ServiceClient(base_url=server.url, api_key=key.read_text().strip())
    train(ready(service.create_lora_training_client(server.model, rank=4)), [0])
    assert "0123456789abcdef" not in (server.run / "config.yaml").read_text() + server.log.read_text()

    config, elsewhere = tmp_path / "serve.yaml", f"run.dir={tmp_path / 'other'}"
    assert (
        "needs a key"
        in run(
            TROUPE, "check", server.run / "config.yaml", "serve.api_key_file=null", "serve.host=0.0.0.0", status=2
        ).stderr
    )
    taken = f"serve.port={httpx.URL(server.url).port}"
    assert "change serve.port" in run(TROUPE, "serve", config, elsewhere, taken, status=2).stderr
    assert not (tmp_path / "other").exists()


def status_of(server):
    return json.loads(server.troupe("status", "--json"))


def test_status_and_control(start):
    server = start()
    train(server.trainer(4), [0, 1])
    wait_until(lambda: status_of(server)["step"] == 2)
    assert status_of(server)["state"] == "running"
    assert "takes only stop" in server.troupe("control", "pause")
    server.troupe("control", "stop")
    assert server.process.wait(60) == 0
    assert status_of(server)["state"] == "stopped"


def kill_first(server, role):
    os.kill(next(each["pid"] for each in status_of(server)["workers"] if each["role"] == role), signal.SIGKILL)


def test_a_server_that_cannot_recover_says_why_and_exits(start):
    server = start("cluster.launcher=local", "cluster.max_restarts=0")
    client = server.trainer(4)
    kill_first(server, "policy")
    with pytest.raises(tinker.RequestFailedError, match=r"the policy failed on .*(signal|SIGKILL)"):
        probe(client)
    assert server.process.wait(60) == 1


def test_a_server_that_waits_for_its_workers_stops_on_the_first_signal(start, tmp_path):
    hold = tmp_path / "hold"
    server = start("cluster.launcher=local", f"cluster.setup=while test -e {hold}; do sleep 0.1; done")
    client = server.trainer(4)
    hold.touch()
    kill_first(server, "policy")
    with pytest.raises(tinker.RequestFailedError):
        probe(client)
    session = server.post("create_session")["session_id"]
    server.post("create_model", session_id=session, model_seq_id=0, base_model=server.model)
    server.stop()


def test_a_cluster_computes_the_same_and_reports_a_dead_worker(start, model):
    server = start("cluster.launcher=local", "policy.workers=2", "generator.workers=2")
    client, adapter, theirs, data = server.trainer(), server.trainer(4), reference(model), text_data(0, count=7)
    cross_entropy(theirs, data).backward()
    result = client.forward_backward(data, "cross_entropy").result()
    assert_close(outputs(result), [logprobs(theirs, given) for given in data])
    assert_same_gradient(server.gradient(client), gradient_of(theirs))

    train(adapter, [0, 1])
    path, expected = adapter.save_state("safe").result().path, probe(adapter)
    first = text_data(99)[0]
    tokens = first.model_input.to_ints() + first.loss_fn_inputs["target_tokens"].data[-1:]
    for sampler in (adapter.save_weights_and_get_sampling_client(), server.service.create_sampling_client(path)):
        assert_close([prompt_logprobs(ready(sampler), tokens)], expected[:1])

    kill_first(server, "generator")
    assert_close([prompt_logprobs(ready(sampler), tokens)], expected[:1])
    client.forward_backward(data[:1], "cross_entropy").result()  # One rank has nothing to do.

    kill_first(server, "policy")
    with pytest.raises(tinker.RequestFailedError, match=r"the policy failed on .*load a checkpoint"):
        probe(adapter)
    again = ready(server.service.create_training_client_from_state(path))
    assert_close(probe(again), expected)
    assert_close([prompt_logprobs(ready(again.save_weights_and_get_sampling_client()), tokens)], expected[:1])
    server.stop()
