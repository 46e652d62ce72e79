"""`troupe.train` and its neighbours, against the ordinary build."""

import asyncio
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import threading
import traceback
import urllib.request

import datasets
import nbclient
import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from matplotlib import pyplot
from transformers import AutoModelForCausalLM

import troupe
from package_support import TINY, own_folders, wait_until, with_package  # noqa: F401
from programs import ROOT, TROUPE, run

ROWS = [{"prompt": str(digit), "answer": (digit + 1) % 10, "notes": {"odd": [digit % 2 == 1]}} for digit in range(10)]
SHORT = {"dir": "run", "steps": 2}


def test_a_closure_trains_on_rows_from_memory():
    threads = set()

    def correct(completions, answer, **kwargs):
        threads.add(threading.current_thread())
        return [text == str(digit) for text, digit in zip(completions, answer, strict=True)]

    rows = datasets.Dataset.from_list(ROWS)
    done = troupe.train(
        TINY, data={"train": rows, "eval": rows}, reward=correct, run={"dir": "run", "deterministic": True}
    )
    assert threads == {threading.main_thread()}
    assert [row["step"] for row in done.metrics] == list(range(1, 151))
    assert len(done.samples) == 150 * 64
    curve = done.curve("eval/accuracy")
    assert curve[0] <= 0.3
    assert curve[150] >= 0.8
    assert {sample["step"] for sample in troupe.Run("run").eval_samples} == set(curve)
    AutoModelForCausalLM.from_pretrained(done.model)
    again = troupe.evaluate(TINY, model=done.model, data=rows, reward=correct, run={"dir": "evaluated"})
    assert again["eval/accuracy"] == curve[150]


@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.DataFrame,
        lambda rows: [{**row, "answer": np.int64(row["answer"])} for row in rows],
        lambda rows: datasets.Dataset.from_list(rows * 2).select(range(19, 9, -1)).with_format("torch"),
        lambda rows: datasets.Dataset.from_list(rows).data.table,
        lambda rows: datasets.DatasetDict(train=datasets.Dataset.from_list(rows)),
        lambda rows: datasets.Dataset.from_dict({"index": range(10)}).with_transform(
            lambda batch: {key: [rows[index][key] for index in batch["index"]] for key in rows[0]}
        ),
    ],
)
def test_every_form_of_rows_gives_the_same_columns(make):
    seen = {}

    def note(response, prompt, columns):
        seen[prompt] = {"prompt": prompt, **columns}
        return len(response)

    troupe.train(
        model="builtin:tiny",
        data=make(ROWS),
        reward=note,
        run={"dir": "run", "steps": 1},
        rollout={"prompts_per_step": 10, "max_new_tokens": 1},
    )
    assert [columns for _, columns in sorted(seen.items())] == [
        {**row, "prompt": text} for row, text in zip(ROWS, sorted(seen), strict=True)
    ]


def test_mistakes_raise_the_programs_own_message(tmp_path):
    with pytest.raises(troupe.InputError, match=r"(?s)policy\.rl: unknown key.*no key 'prompt'") as raised:
        troupe.train(TINY, run=SHORT, policy={"rl": 1e-5}, data=[{"question": "1"}])
    assert "/dev/fd" not in str(raised.value)
    with pytest.raises(troupe.InputError, match="no key 'solution'"):
        troupe.train(TINY, run=SHORT, data=ROWS, reward=lambda completions, solution: [])
    with pytest.raises(troupe.InputError, match="`response`"):
        troupe.train(TINY, run=SHORT, reward=lambda text: 1)
    with pytest.raises(troupe.InputError, match="row 1: it holds a set"):
        troupe.train(TINY, run=SHORT, data=[ROWS[0], {"prompt": {1}}])
    with pytest.raises(troupe.InputError, match=r"reward_funcs: got .* functions in `reward`"):
        troupe.train(TINY, reward_funcs=len)
    with pytest.raises(troupe.InputError, match="holds no run"):
        troupe.Run(tmp_path)
    assert not (tmp_path / "run").exists()
    assert "no mistakes found" in troupe.check(TINY, run=SHORT, reward=lambda response: 1)


def test_any_text_reaches_the_program_as_it_is():
    name = "é 😀 \"quoted\" 'too' \\ #1: {a}"
    done = troupe.train(TINY, run={"dir": name, "steps": 1}, policy={"lr": np.float32(0.5)})
    assert done.folder.name == name
    assert done.metrics[0]["policy/lr"] == 0.5


def test_a_functions_error_keeps_its_traceback_and_the_run_resumes():
    broken = True

    def fragile(response, step):
        return {"a": 1}["missing"] if broken and step == 4 else len(response)

    settings = {
        "run": {"dir": "run", "steps": 5},
        "reward": {"kind": fragile, "retries": 0},
        "rollout": {"max_staleness": 0},
    }
    with pytest.raises(troupe.RunError, match="KeyError: 'missing'") as raised:
        troupe.train(TINY, **settings)
    assert traceback.extract_tb(raised.value.__cause__.__traceback__)[-1].name == "fragile"
    # The config alone names a function that is gone, which must not count as a failed score.
    assert (
        "give it again"
        in run(TROUPE, "train", "run/config.yaml", "--resume", "reward.failure_reward=0", status=2).stderr
    )
    with pytest.raises(troupe.InputError, match="`fragile` was given"):
        troupe.train("run/config.yaml", resume=True)
    with pytest.raises(troupe.InputError, match=r'go on with resume=True, choose another with run=\{"dir": PATH\}'):
        troupe.train(TINY, **settings)
    broken = False
    assert [row["step"] for row in troupe.train(TINY, resume=True, **settings).metrics] == [1, 2, 3, 4, 5]


def test_asynchronous_rewards_and_environments_run_inside_a_running_loop():
    played = []

    class Quiz:
        def __init__(self, label):
            self.label = label

        async def step(self, action):
            played.append(action)
            return {"reward": 2, "done": True}

    async def judge(response):
        await asyncio.sleep(0)
        return 1

    async def as_a_notebook_does():
        return troupe.train(
            TINY, run=SHORT, reward=judge, environment={"kind": Quiz, "use_reward": True, "concurrency": 4}
        )

    assert {sample["reward"] for sample in asyncio.run(as_a_notebook_does()).samples} == {3}
    assert len(played) >= 128


def test_an_agent_is_a_closure_too():
    said = []

    def play(base_url, api_key, model, prompt):
        body = json.dumps({"model": model, "prompt": prompt}).encode()
        headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(f"{base_url}/completions", body, headers)) as reply:
            said.append(json.load(reply)["choices"][0]["text"])
        return 3

    done = troupe.train(
        model="builtin:tiny",
        data={"train": ROWS, "chat_template": False},
        agent=play,
        environment={"concurrency": 4},
        run=SHORT,
        rollout={"prompts_per_step": 2, "max_new_tokens": 3},
    )
    assert {sample["reward"] for sample in done.samples} == {3}
    assert len(said) >= len(done.samples) == 32


def test_functions_are_copied_for_a_launcher_with_other_hosts(tmp_path, monkeypatch):
    (tmp_path / "own_module.py").write_text("def seven():\n    return 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    from own_module import seven

    (tmp_path / "own_module.py").unlink()
    caller, cluster = os.getpid(), {"launcher": "ssh"}
    done = troupe.train(
        TINY,
        run=SHORT,
        cluster=cluster,
        reward=lambda response: seven() if os.getpid() != caller else 0,
        loss=lambda logprobs: {"loss": -logprobs, "seven": seven()},
    )
    assert [(row["reward/mean"], row["loss/seven"]) for row in done.metrics] == [(7, 7)] * 2
    assert {file.stat().st_mode & 0o77 for file in tmp_path.glob("cache/troupe/inputs/*")} == {0}
    lock = threading.Lock()
    with pytest.raises(troupe.InputError, match="cannot be copied"):
        troupe.check(TINY, cluster=cluster, reward=lambda response: response == str(lock))


ENDLESS = f"""
import troupe
try:
    troupe.train({str(TINY)!r}, run={{"dir": "run", "steps": 100000}}, cluster={{"launcher": "local"}},
                 reward={{"kind": lambda response: len(response), "failure_reward": -5, "retries": 0}},
                 loss=lambda logprobs, advantages: -advantages * logprobs)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_ending_python_leaves_no_process_and_a_run_that_resumes(ending, tmp_path):
    metrics = tmp_path / "run/metrics.jsonl"
    with subprocess.Popen([sys.executable, "-c", ENDLESS], env=with_package(), stdout=subprocess.PIPE) as python:
        try:
            wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= 3)
            started = psutil.Process(python.pid).children(recursive=True)
            python.send_signal(ending)
            assert python.communicate(timeout=300)[0] == (b"interrupted\n" if ending == signal.SIGINT else b"")
        finally:
            python.kill()

    def is_gone(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    assert len(started) >= 4
    wait_until(lambda: all(map(is_gone, started)))
    before = troupe.Run("run").metrics
    assert (tmp_path / f"run/checkpoints/step-{len(before):06}").is_dir()
    done = troupe.train(TINY, resume=True, run={"dir": "run", "steps": len(before) + 3}, reward=lambda response: 1)
    assert done.metrics[: len(before)] == before
    assert len(done.metrics) == len(before) + 3
    assert min(sample["reward"] for sample in done.samples) >= 0


@pytest.mark.parametrize(
    "piece",
    [
        "loss=lambda logprobs, advantages: -advantages * logprobs * die()",
        "loss=lambda logprobs: logprobs.register_hook(lambda gradient: gradient * die()) and -logprobs",
        "advantage=lambda rewards: rewards * die()",
    ],
)
def test_python_killed_inside_a_function_leaves_a_checkpoint(piece, tmp_path):
    script = f"""
import os, pathlib, troupe
def die(metrics=pathlib.Path("run/metrics.jsonl")):
    if metrics.exists() and metrics.read_text().count("\\n") >= 3:
        os.kill(os.getpid(), 9)
    return 1
troupe.train({str(TINY)!r}, run={{"dir": "run", "steps": 100000}}, {piece})
"""
    assert subprocess.run([sys.executable, "-c", script], env=with_package(), check=False).returncode == -9
    wait_until(lambda: any(tmp_path.glob("run/checkpoints/step-??????")))
    steps = len(troupe.Run("run").metrics)
    assert steps >= 3
    assert (tmp_path / f"run/checkpoints/step-{steps:06}").is_dir()


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    script = f"import troupe; troupe.train({str(TINY)!r}, run={SHORT})"
    shown = b""
    environment = with_package() | {"TQDM_NCOLS": "100", "TQDM_NROWS": "24"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stderr=theirs), contextlib.suppress(OSError):
        os.close(theirs)
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert f"\rstep 2/2 |{'█' * 30}| reward " in shown.decode()


def test_plot_overlays_runs():
    first, second = (troupe.train(TINY, run={"dir": name, "steps": steps}) for name, steps in [("a", 2), ("$b$", 3)])
    figure = first.plot("$b$", metrics=["eval/accuracy", "policy/grad_norm"])
    assert [list(line.get_xdata()) for line in figure.axes[0].lines] == [[0, 2], [0, 3]]
    assert list(figure.axes[1].lines[1].get_ydata()) == [row["policy/grad_norm"] for row in second.metrics]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["a", r"\$b\$"]
    pyplot.close(figure)
    with pytest.raises(troupe.InputError, match=r"no run has the metric reward; they have .*reward/mean"):
        first.plot(metrics="reward")


def test_grade():
    assert troupe.grade(r"So it is \boxed{\frac{1}{2}}.", "0.5") is True
    assert troupe.grade(r"\boxed{41}", np.int64(42)) is False
    with pytest.raises(troupe.InputError, match="give text"):
        troupe.grade(None, "1")
    assert troupe.grade(r"\boxed{42}", 42) is True


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", with_package()["PYTHONPATH"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))  # noqa: PTH120
    notebook = nbformat.read(ROOT / "examples/python/first_run.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("step 150/150 |" in output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1
