"""Troupe and huggingface_hub share one cache, whichever of them filled it."""

import shutil

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from transformers import AutoModelForCausalLM, AutoTokenizer

from programs import generate
from tiny_models import PROMPTS

NAME = "distilbert/distilgpt2"


@pytest.fixture
def theirs(checkpoints):
    """The snapshot that huggingface_hub downloaded."""
    return checkpoints("distilgpt2").folder


def greedy(model):
    return generate(model, PROMPTS[1:2], temperature=0, max_new_tokens=4)


def test_troupe_reads_huggingface_hubs_cache_offline(theirs, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert greedy(NAME) == greedy(theirs)


def test_huggingface_hub_reads_troupes_cache_offline(theirs, monkeypatch, tmp_path, request):
    try:
        hf_hub_download(NAME, "config.json", cache_dir=tmp_path / "probe")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    cache = tmp_path / "hub"
    request.addfinalizer(lambda: shutil.rmtree(cache, ignore_errors=True))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    assert greedy(NAME) == greedy(theirs)

    scan = scan_cache_dir(cache)
    assert not scan.warnings
    (repository,) = scan.repos
    assert repository.repo_id == NAME
    revision = repository.refs["main"]
    assert revision.commit_hash == theirs.name
    for file in revision.files:  # Equal blob names mean that neither would download the file again.
        assert file.file_path.readlink() == (theirs / file.file_name).readlink()
    AutoModelForCausalLM.from_pretrained(NAME, cache_dir=cache, local_files_only=True)
    AutoTokenizer.from_pretrained(NAME, cache_dir=cache, local_files_only=True)
