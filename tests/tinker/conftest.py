import os

# Set before the SDK is imported, so that a client which a test forgot to point at its server stays on this machine.
os.environ |= {
    "TINKER_BASE_URL": "http://127.0.0.1:1",
    "TINKER_API_KEY": "tml-none",
    "TINKER_TELEMETRY": "0",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "offline",
}

import pytest
import torch

pytest.register_assert_rewrite("served")

import tiny_models  # noqa: E402
from served import Server  # noqa: E402

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    config = tiny_models.CONFIGS["llama-biased"]()
    return tiny_models.save(tiny_models.random_model(config), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def server(model, tmp_path_factory):
    """A shared server, so tests must not stop it. Its micro-batches are small, so that most batches take several."""
    with Server(
        model, tmp_path_factory.mktemp("server"), "policy.micro_batch_tokens=96", "serve.max_models=99"
    ) as made:
        yield made


@pytest.fixture
def start(model, tmp_path):
    """Starts servers in one run folder, and ends them with the test."""
    servers = []

    def started(*overrides, path=model):
        servers.append(Server(path, tmp_path, *overrides))
        return servers[-1]

    yield started
    for each in servers:
        each.kill()
