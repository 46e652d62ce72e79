"""Runs a program and measures it from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class BenchError(Exception):
    """A measurement could not be made, or would not be a fair one."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def json_lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.split("\n") if line.strip()]


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_gb: float

    def reply(self) -> Any:
        """The last JSON object printed; libraries print other things."""
        return json.loads([line for line in self.output.split("\n") if line.startswith("{")][-1])


def run(command: Sequence[str | Path], *requests: object, environment: Mapping[str, str] = {}) -> Finished:
    """`requests` go to standard input as JSON Lines.

    Linux starts a child's peak memory at its parent's, so the harness itself never imports PyTorch.
    """
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as log:
        given.writelines(json.dumps(request) + "\n" for request in requests)
        given.seek(0)
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={**os.environ, **environment},
        )
        assert process.stdout
        with process.stdout:
            output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            words = " ".join(map(str, command))
            raise BenchError(f"{words} ended with status {process.returncode}:\n{log.read()[-4000:]}")
    return Finished(output, seconds, usage.ru_maxrss * 1024 / 1e9)
