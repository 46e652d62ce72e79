"""What the tests of the Python package share."""

import os
import time

import pytest

from programs import ROOT

TINY = ROOT / "configs/tiny.yaml"


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def with_package():
    return os.environ | {"PYTHONPATH": str(ROOT / "python")}


def wait_until(holds):
    deadline = time.monotonic() + 300
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)
