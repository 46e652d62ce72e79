import os

# Set before any client is imported, so that one which a test forgot to point at its server stays on this machine.
os.environ |= {
    "OPENAI_BASE_URL": "http://127.0.0.1:1/v1",
    "OPENAI_API_KEY": "none",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "offline",
}

import pytest

pytest.register_assert_rewrite("programs", "runs")

import scripted_model  # noqa: E402
from runs import TALK  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """The environments hold no bytecode, and compiling the clients takes seconds in each agent's process."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(tmp_path_factory.mktemp("bytecode"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return scripted_model.save(tmp_path_factory.mktemp("model"), TALK)
