"""The server never applies part of a batch, loses steps, serves another user, or uses unbounded memory."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import tinker
from safetensors.torch import load_file, save_file
from tinker.proto import tinker_public_pb2 as wire

from served import assert_close, connect, datum, probe, ready, text_data, train, wait_until

PROMPT = {"chunks": [{"tokens": [1, 2, 3]}]}
PROTOBUF = {"content-type": "application/x-protobuf"}


def backward(server, model, tokens=(1, 2, 3), route="forward_backward"):
    data = [{"model_input": {"chunks": [{"tokens": tokens}]}, "loss_fn_inputs": {"target_tokens": {"data": [2]}}}]
    given = {f"{route}_input": {"data": data, "loss_fn": "cross_entropy"}}
    return server.result(server.post(route, model_id=model, **given))


def step(server, model, lr=0.01):
    return server.result(server.post("optim_step", model_id=model, adam_params={"learning_rate": lr}))


def test_a_batch_that_the_sdk_split_is_applied_whole_or_not_at_all(server):
    client, untouched = server.trainer(4, seed=1), server.trainer(4, seed=1)
    good, bad = datum([1], [2]), datum([1], [999])
    for batch in ([good] * 1024 + [bad], [bad] + [good] * 1024):
        client.forward_backward(batch, "cross_entropy")
        with pytest.raises(tinker.RequestFailedError, match=r"step was skipped.*target_tokens holds 999"):
            client.optim_step(tinker.AdamParams(learning_rate=0.1)).result()
    for each in (client, untouched):
        train(each, [0])
    assert_close(probe(client), probe(untouched), 0)


def test_an_unreadable_part_spoils_its_step_and_a_refused_forward_pass_does_not(server):
    made = server.create()
    backward(server, made)
    assert "holds -1" in backward(server, made, [1, -1])["error"]
    assert "the step was skipped" in step(server, made)["error"]

    backward(server, made)
    assert "holds -1" in backward(server, made, [1, -1], "forward")["error"]
    assert "holds the token 999" in backward(server, made, [1, 999], "forward")["error"]
    assert step(server, made)["metrics"]["grad_norm"] > 0


@pytest.mark.parametrize(
    ("body", "status"), [(b'{"weights": NaN}', 422), (b"{}".ljust(3 << 20), 413)], ids=["nan", "large"]
)
def test_a_pass_that_cannot_be_read_at_all_spoils_an_unnumbered_step(start, body, status):
    server = start("serve.max_body_mb=2")
    made = server.create()
    backward(server, made)
    assert server.http.post("forward_backward", content=body).status_code == status
    assert "could not be read" in step(server, made)["error"]
    backward(server, made)
    assert step(server, made)["metrics"]["grad_norm"] > 0


@pytest.mark.parametrize("rank", [0, 4])
def test_weights_that_are_not_finite_replace_no_checkpoint(server, rank):
    client = server.trainer(rank)
    train(client, [0])
    path, expected = client.save_state("only").result().path, probe(client)
    with pytest.raises(tinker.RequestFailedError, match="learning_rate is not finite in fp32"):
        client.optim_step(tinker.AdamParams(learning_rate=1e39)).result()
    client.forward_backward(text_data(1), "cross_entropy")
    client.optim_step(tinker.AdamParams(learning_rate=1e38, weight_decay=1e38)).result()
    for save in (client.save_state("only", overwrite=True), client.save_weights_for_sampler("never")):
        with pytest.raises(tinker.RequestFailedError, match="not finite"):
            save.result()
    assert [each.name for each in server.folder(path).parent.parent.glob("*/*")] == ["only"]
    assert_close(probe(ready(server.service.create_training_client_from_state(path))), expected, 0)


def test_a_checkpoint_is_refused_on_a_base_that_differs_in_one_weight(start, model, tmp_path):
    base = shutil.copytree(model, tmp_path / "base")
    first = start(path=base)
    client = first.trainer(4)
    state, weights = client.save_state("a").result().path, client.save_weights_for_sampler("b").result().path
    first.stop()
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][-1, -1] += 1
    save_file(tensors, base / "model.safetensors")

    second = start(path=base)
    with pytest.raises(tinker.RequestFailedError, match="other base weights"):
        ready(second.service.create_training_client_from_state(state))
    sample = second.post("asample", model_path=weights, prompt=PROMPT, sampling_params={"max_tokens": 1})
    assert "other base weights" in second.result(sample)["error"]


def test_a_silent_client_s_model_is_saved_and_the_error_says_where(start):
    server = start("serve.session_timeout_seconds=3")
    made = server.create(lora_config={"rank": 4})
    backward(server, made)
    step(server, made)
    expected = backward(server, made, route="forward")
    wait_until(lambda: "unloaded the model" in server.log.read_text())
    path = f"tinker://{made}/weights/unloaded"
    error = step(server, made)["error"]
    assert ("its client was silent" in error, error.endswith(path)) == (True, True), error

    again = server.create(lora_config={"rank": 4})
    server.result(server.post("load_weights", model_id=again, path=path, optimizer=True))
    assert backward(server, again, route="forward") == expected


def test_a_model_stays_loaded_while_it_cannot_be_saved(start):
    server = start()
    made = server.create()
    backward(server, made)
    step(server, made)
    (server.run / "models").write_text("in the way")
    server.http.post(f"sessions/{made.split(':')[0]}/finish")
    wait_until(lambda: "stays loaded until it can be saved" in server.log.read_text())
    assert "loss_fn_outputs" in backward(server, made)
    server.process.terminate()
    assert server.process.wait(60) == 1
    assert "1 of the models could not be saved" in server.log.read_text()


@pytest.mark.parametrize("launcher", ["inline", "local"])
def test_a_server_that_stops_saves_the_steps_that_would_be_lost(start, launcher):
    first = start(f"cluster.launcher={launcher}")
    unsaved, saved, dropped = first.trainer(4), first.trainer(4), first.trainer(4)
    first.trainer(4)
    for client in (unsaved, saved, dropped):
        train(client, [0])
    for client, name in ((unsaved, "unloaded"), (saved, "mine")):
        client.save_state(name).result()
    train(unsaved, [1])
    expected = probe(unsaved)
    first.result(first.post("unload_model", model_id=dropped.model_id))
    if launcher == "inline":
        first.troupe("control", "stop")
    else:
        first.process.send_signal(signal.SIGINT)
    assert first.process.wait(60) == 0
    assert sorted(each.name for each in first.run.glob("models/*/*/*")) == ["mine", "unloaded", "unloaded-2"]

    second, path = start(), f"tinker://{unsaved.model_id}/weights/unloaded-2"
    assert path in first.log.read_text()
    assert path in second.http.post("optim_step", json={"model_id": unsaved.model_id}).json()["detail"]
    assert_close(probe(ready(second.service.create_training_client_from_state_with_optimizer(path))), expected, 0)


def status_as_nobody(server, route, headers):
    """The interpreter may be readable only by its owner, so the child changes its user after it has started."""
    script = (
        "import encodings.idna, http.client, json, os, sys; os.setuid(65534); "
        f"line = http.client.HTTPConnection('127.0.0.1', {httpx.URL(server.url).port}); "
        f"line.request('GET', '/api/v1/{route}', headers={headers!r}); print(line.getresponse().status)"
    )
    return int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_served_only_with_a_key(server, start, tmp_path):
    assert status_as_nobody(server, "checkpoints", {}) == 403
    assert status_as_nobody(server, "healthz", {}) == 200
    (tmp_path / "key").write_text("tml-0123456789abcdef")
    with_key = start(f"serve.api_key_file={tmp_path / 'key'}")
    assert status_as_nobody(with_key, "checkpoints", {"x-api-key": "tml-0123456789abcdef"}) == 200


def test_a_page_that_sends_no_origin_is_refused_too(server):
    for headers, status in [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "none"}, 200),
        ({"host": "[::1].invalid"}, 403),
        ({"host": "127.0.0.1.invalid:80"}, 403),
        ({"host": "[::1]:80"}, 200),
    ]:
        assert server.http.get("get_server_capabilities", headers=headers).status_code == status, headers


def peak_mb(server):
    return int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def test_a_body_takes_a_few_times_its_size(start):
    server = start()
    made, before = server.create(), peak_mb(server)
    tokens = b'{"chunks":[{"tokens":[' + b"0," * (6 << 20) + b"0]}]}"
    sample = b'{"base_model":%s,"prompt":%s}' % (json.dumps(server.model).encode(), tokens)
    assert "leave no room" in server.result(server.http.post("asample", content=sample).json())["error"]
    empty_datums = wire.ForwardBackwardRequest(model_id=made).SerializeToString() + b"\x1a\x00" * (6 << 20)
    for route, content, headers in [
        ("create_session", b'{"a":[' + b"{}," * (4 << 20) + b"0]}", {}),
        ("create_session", b'{"a":[' + b"0," * (6 << 20) + b"0]}", {}),
        ("forward_backward", empty_datums, PROTOBUF),
    ]:
        assert "more than 1000000 values" in server.http.post(route, content=content, headers=headers).text
    assert "blank lines" in server.http.post("create_session", content=b"{" + b"\n" * (12 << 20) + b"x").text
    assert peak_mb(server) - before < 15 * 12


def test_large_bodies_queue_and_small_ones_do_not(start):
    server = start("serve.max_body_mb=2")
    body = b"{}".ljust(2 << 20)
    head = b"POST /api/v1/create_session HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
    lines = [connect(server) for _ in range(6)]
    for line in lines:
        line.sendall(head)
        server.post("create_session")
    for line in lines[:2]:  # A client that disconnects frees its memory for the next.
        line.close()
    for line in reversed(lines[2:]):
        with line:
            line.sendall(body)
            assert line.recv(100).startswith(b"HTTP/1.1 200")


def test_uploads_that_stall_release_their_memory(start):
    server = start("serve.max_body_mb=2")
    lines = [connect(server) for _ in range(4)]
    for line in lines:
        line.sendall(b"POST /api/v1/create_session HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        server.post("create_session")
    assert server.http.post("create_session", content=b"{}".ljust(2 << 20)).status_code == 200
    for line in lines:
        line.close()


def test_samples_are_counted_by_what_they_ask_for(start):
    server = start("serve.max_body_mb=1")
    many = {"base_model": server.model, "prompt": PROMPT, "num_samples": 4096, "sampling_params": {"stop": []}}
    server.post("asample", **many)
    refused = server.http.post("asample", json=many)
    assert (refused.status_code, "with their results, fill 16 times" in refused.text) == (429, True)
    server.post("asample", **many | {"num_samples": 4})


def test_clients_name_the_model_without_its_revision(start, model, tmp_path, monkeypatch):
    commit = "a" * 40
    shutil.copytree(model, tmp_path / "hub/models--made-up--tiny/snapshots" / commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    server = start(path=f"made-up/tiny@{commit}")
    server.model = "made-up/tiny"
    assert server.post("get_info", model_id=server.create())["model_data"]["tokenizer_id"] == "made-up/tiny"


def test_a_server_saves_into_its_own_folder_when_that_is_moved(start, tmp_path):
    server = start()
    client = server.trainer(4)
    server.run = server.run.rename(tmp_path / "moved")
    folder = server.folder(client.save_state("a").result().path)
    assert not (tmp_path / "run").exists()
    (folder / "loop.json").write_text("{")
    refusal = server.http.post("weights_info", json={"tinker_path": f"tinker://{client.model_id}/weights/a"})
    assert f"{folder}/loop.json is damaged" in refusal.text


def test_a_server_leaves_a_user_s_files_in_its_folder(start):
    first = start()
    first.stop()
    mine = first.run / "downloads" / "mine.tar"
    mine.parent.mkdir()
    mine.write_text("kept")
    start().stop()
    assert mine.read_text() == "kept"
