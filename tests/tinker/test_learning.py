"""Our examples teach a tiny model to answer each digit with the next."""

import os
import runpy
import sys

import httpx
import pyarrow.parquet
import pytest

from digits import ROWS, save_model
from programs import ROOT, TROUPE, json_lines, run
from served import Server

EXAMPLES = ROOT / "examples/tinker"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    with Server(save_model(folder / "model"), folder) as server:
        yield server


@pytest.mark.parametrize("name", ["sft", "grpo", "ppo"])
def test_example(name, digits, tmp_path, monkeypatch, capsys):
    data = str(tmp_path / "rows.parquet")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), data)
    options = ["--eval", data, "--url", digits.url, "--steps=40", "--batch=8", "--max-tokens=1", "--lr=1e-3"]
    monkeypatch.setattr(sys, "argv", [name, data, *options])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    rows = json_lines(capsys.readouterr().out)
    accuracies = [row["accuracy"] for row in rows if "accuracy" in row]
    assert accuracies[0] <= 0.5
    assert accuracies[-1] == 1
    assert digits.folder([row["checkpoint"] for row in rows if "checkpoint" in row][-1]).exists()


def test_the_script_runs_a_client_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "TROUPE", str(TROUPE))
    health = "httpx.get(os.environ['TINKER_BASE_URL'] + '/api/v1/healthz').raise_for_status()"
    client = f"import os, httpx; print({health}.url); exit(3)"
    settings = [ROOT / "configs/serve.yaml", "model.path=builtin:tiny", f"run.dir={tmp_path}"]
    url = run(EXAMPLES / "run", *settings, "--", sys.executable, "-c", client, status=3).stdout.strip()
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)
    assert "no.such" in run(EXAMPLES / "run", *settings, "no.such=1", "--", "true", status=1).stderr
