import functools
from pathlib import Path

import pytest

pytest.register_assert_rewrite("programs", "reference")

from huggingface_hub import snapshot_download  # noqa: E402

import tiny_models  # noqa: E402
from reference import Checkpoint  # noqa: E402

PRETRAINED = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}


def download(name):
    try:
        patterns = ["*.json", "*.jinja", "*.txt", "model.safetensors"]
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """Gives a tiny or a pretrained checkpoint by its short name. Tests must not change it."""

    @functools.cache
    def checkpoint(name):
        if name in PRETRAINED:
            return Checkpoint(download(PRETRAINED[name]), pretrained=True)
        model = tiny_models.random_model((tiny_models.CONFIGS | tiny_models.VARIANTS)[name]())
        return Checkpoint(tiny_models.save(model, tmp_path_factory.mktemp(name)))

    return checkpoint


@pytest.fixture(scope="session", params=tiny_models.CONFIGS)
def tiny(request, checkpoints):
    return checkpoints(request.param)


@pytest.fixture(scope="session", params=tiny_models.VARIANTS)
def variant(request, checkpoints):
    return checkpoints(request.param)


@pytest.fixture(scope="session", params=PRETRAINED)
def pretrained(request, checkpoints):
    return checkpoints(request.param)


@pytest.fixture(scope="session", params=[*tiny_models.CONFIGS, *PRETRAINED])
def checkpoint(request, checkpoints):
    return checkpoints(request.param)


@pytest.fixture(params=["kernels", "plain"])
def both_paths(request, monkeypatch):
    """Runs a test with the CPU kernels and again with their LibTorch reference forms."""
    if request.param == "plain":
        monkeypatch.setenv("TROUPE_KERNELS", "plain")
    else:
        monkeypatch.delenv("TROUPE_KERNELS", raising=False)
    return request.param
