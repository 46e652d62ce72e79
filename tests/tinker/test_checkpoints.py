"""Saving, loading, listing, downloading and deleting."""

import io
import json
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import tinker

from programs import generate
from served import assert_close, datum, outputs, probe, prompt_logprobs, ready, train, wait_until


def test_a_restart_continues_as_if_unbroken(start):
    first = start()
    clients = [first.trainer(), first.trainer(4)]
    paths, expected = [], []
    for client in clients:
        train(client, [0, 1])
        paths.append(client.save_state("middle").result().path)
        train(client, [2, 3])
        expected.append(probe(client))
    first.kill()

    second = start()
    for path, unbroken in zip(paths, expected, strict=True):
        client = ready(second.service.create_training_client_from_state_with_optimizer(path))
        train(client, [2, 3])
        assert_close(probe(client), unbroken, 0)
    afresh = ready(second.service.create_training_client_from_state(paths[1]))
    train(afresh, [2, 3])
    assert (probe(afresh)[0] - expected[1][0]).abs().max() > 1e-3
    rows = (second.run / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(row)["step"] for row in rows] == list(range(1, 15))


def test_listing_downloading_and_deleting(server):
    client = server.trainer(4, user_metadata={"note": "mine"})
    is_newer = hasattr(client, "save_weights_external")
    rest = tinker.RestClient(base_url=server.url) if is_newer else server.service.create_rest_client()
    state, weights = client.save_state("a").result().path, client.save_weights_for_sampler("b").result().path
    listed = rest.list_checkpoints(client.model_id).result().checkpoints
    assert [(each.tinker_path, each.checkpoint_type) for each in listed] == [(weights, "sampler"), (state, "training")]
    run = rest.get_training_run_by_tinker_path(state).result()
    assert (run.lora_rank, run.user_metadata, run.last_checkpoint.tinker_path) == (4, {"note": "mine"}, state)
    assert client.model_id in [each.training_run_id for each in rest.list_training_runs().result().training_runs]

    name = "adapter_model.safetensors"
    if is_newer:
        urls = rest.get_external_weights_urls(client.save_weights_external("c").result().path).result().urls
        downloaded = httpx.get(urls[name], trust_env=False).content
    else:
        url = rest.get_checkpoint_archive_url_from_tinker_path(weights).result().url
        with tarfile.open(fileobj=io.BytesIO(httpx.get(url, trust_env=False).content)) as archive:
            downloaded = archive.extractfile(name).read()
    assert downloaded == (server.folder(weights) / name).read_bytes()

    rest.delete_checkpoint_from_tinker_path(weights).result()
    assert not server.folder(weights).exists()
    with pytest.raises(tinker.NotFoundError, match="no checkpoint"):
        ready(server.service.create_sampling_client(weights))


def test_each_version_of_a_checkpoint_is_archived_once(server):
    def download(_):
        url = server.http.get(f"training_runs/{client.model_id}/checkpoints/weights/again/archive").json()["url"]
        with tarfile.open(fileobj=io.BytesIO(httpx.get(url, trust_env=False).content)) as archive:
            return archive.extractfile(name).read()

    client, name, downloads = server.trainer(4), "adapter_model.safetensors", server.run / "downloads"
    for seed in range(2):
        train(client, [seed])
        path, before = client.save_state("again", overwrite=True).result().path, set(downloads.glob("*"))
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(download, range(4))) == {(server.folder(path) / name).read_bytes()}
        assert len(set(downloads.glob("*")) - before) == 1


def test_names(server):
    client = server.trainer(4)
    for name in ("../../../../outside", "/tmp/outside", "..", ".hidden", "a\0b"):
        with pytest.raises(tinker.RequestFailedError, match="a checkpoint's name"):
            client.save_state(name).result()
    assert not list(server.run.parent.rglob("outside"))
    path = client.save_state("once").result().path
    with pytest.raises(tinker.RequestFailedError, match="overwrite=True"):
        client.save_state("once").result()
    assert len(generate(server.folder(path), ["a"], max_new_tokens=2)) == 1

    brief = client.save_state("brief", ttl_seconds=1).result().path
    wait_until(lambda: server.http.post("weights_info", json={"tinker_path": brief}).status_code == 404)


def test_a_damaged_checkpoint_is_refused(server):
    path = server.trainer(4).save_state("damaged").result().path
    file = server.folder(path) / "adapter_model.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(tinker.RequestFailedError, match=r"adapter_model\.safetensors"):
        ready(server.service.create_training_client_from_state(path))


def test_a_later_release_s_checkpoint_is_not_called_damaged(server):
    path = server.trainer(4).save_state("later").result().path
    (server.folder(path) / "manifest.json").write_text('{"format": 2}')
    (server.folder(path) / "loop.json").write_text("{}")
    assert "has checkpoint format 2" in server.http.post("weights_info", json={"tinker_path": path}).text


def test_the_first_release_s_checkpoints_load(start, tmp_path):
    """Never change the files in format-1/: they stand for the checkpoints that users have."""
    here = Path(__file__).parent
    start().stop()
    shutil.copytree(here / "format-1/models", tmp_path / "run/models")
    base = here.parent / "runs/checkpoints/format-1/checkpoints/step-000016"
    server = start("serve.model_name=made-up/tiny", path=base)
    for line in (here / "format-1/expected.jsonl").read_text().splitlines():
        saved = json.loads(line)
        tokens = saved["tokens"]
        data = [datum(tokens[:-1], tokens[1:])]
        client = ready(server.service.create_training_client_from_state_with_optimizer(saved["state"]))
        for expected in (saved["logprobs"], saved["logprobs_after_a_step"]):
            assert_close(outputs(client.forward_backward(data, "cross_entropy").result()), [expected])
            client.optim_step(tinker.AdamParams(learning_rate=0.01, beta1=0.9, beta2=0.95, eps=1e-12)).result()
        sampler = ready(server.service.create_sampling_client(saved["sampler"]))
        assert_close([prompt_logprobs(sampler, tokens)], [saved["logprobs"]])
