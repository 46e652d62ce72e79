"""The newest SDK's command line and the cookbook download checkpoints, and change how long they last."""

import datetime

import httpx
import pyrage
import pytest
import tinker
from click.testing import CliRunner
from tinker.cli.__main__ import main_cli
from tinker_cookbook import weights

from served import train, wait_until


@pytest.fixture
def rest(server):
    return tinker.RestClient(base_url=server.url)


def test_every_kind_downloads(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TINKER_BASE_URL", server.url)
    adapter, whole = server.trainer(4), server.trainer()
    train(adapter, [0])
    for number, (save, name) in enumerate(
        [
            (adapter.save_state, "adapter_model.safetensors"),
            (adapter.save_weights_for_sampler, "adapter_model.safetensors"),
            (adapter.save_weights_external, "adapter_model.safetensors"),
            (whole.save_state, "model.safetensors"),
            (server.critic().save_state, "critic/model.safetensors"),
        ]
    ):
        path, by_command, by_cookbook = save("kept").result().path, tmp_path / f"a{number}", tmp_path / f"b{number}"
        done = CliRunner().invoke(main_cli, ["checkpoint", "download", path, "-o", str(by_command)])
        assert done.exit_code == 0, done.output
        weights.download(tinker_path=path, output_dir=str(by_cookbook), base_url=server.url)
        for folder in (*by_command.iterdir(), by_cookbook):
            assert (folder / name).read_bytes() == (server.folder(path) / name).read_bytes()
    assert not list(server.run.glob("models/*/external_weights/download"))


def test_an_encrypted_export_opens_for_each_recipient(server, rest):
    client, identities = server.trainer(), [pyrage.x25519.Identity.generate() for _ in range(2)]
    recipients = [str(identity.to_public()) for identity in identities]
    plain = server.folder(client.save_weights_external("plain").result().path)
    path = client.save_weights_external("secret", age_encryption_recipients=recipients).result().path
    assert [file.name for file in server.folder(path).iterdir() if file.suffix != ".age"] == ["loop.json"]
    url = rest.get_external_weights_urls(path).result().urls["model.safetensors.age"]
    for identity in identities:
        opened = pyrage.decrypt(httpx.get(url, trust_env=False).content, [identity])
        assert opened == (plain / "model.safetensors").read_bytes()
    with pytest.raises(tinker.RequestFailedError, match="is encrypted"):
        server.service.create_training_client_from_state(path).result()
    mistyped = recipients[0][:-1] + ("p" if recipients[0].endswith("q") else "q")
    for bad in (mistyped, "ssh-ed25519 AAAA"):
        with pytest.raises(tinker.RequestFailedError, match=r"recipients\[0\] is not an X25519 recipient"):
            client.save_weights_external("bad", age_encryption_recipients=[bad]).result()


def test_a_ttl_changes(server, rest):
    def expiry():
        return rest.list_checkpoints(client.model_id).result().checkpoints[0].expires_at

    client = server.trainer(4)
    path = client.save_state("brief", ttl_seconds=3600).result().path
    rest.set_checkpoint_ttl_from_tinker_path(path, 86400).result()
    assert expiry() > datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=23)
    rest.set_checkpoint_ttl_from_tinker_path(path, None).result()
    assert expiry() is None
    server.service.create_training_client_from_state_with_optimizer(path).result()
    with pytest.raises(tinker.UnprocessableEntityError, match="ttl_seconds must be a whole number from 1"):
        rest.set_checkpoint_ttl_from_tinker_path(path, -1).result()
    rest.set_checkpoint_ttl_from_tinker_path(path, 1).result()
    wait_until(lambda: server.http.post("weights_info", json={"tinker_path": path}).status_code == 404)


def test_steps_whose_checkpoint_was_given_a_ttl_are_saved_again(start):
    server = start()
    client = server.trainer(4)
    train(client, [0])
    path = client.save_state("once").result().path
    tinker.RestClient(base_url=server.url).set_checkpoint_ttl_from_tinker_path(path, 3600).result()
    server.stop()
    assert server.folder(path).with_name("unloaded").exists()
