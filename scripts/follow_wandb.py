#!/usr/bin/env python3
"""Follows a Troupe run folder, live or finished, into Weights & Biases. WANDB_* variables say where it goes."""

import argparse
import fcntl
import json
import math
import os
import re
import secrets
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import wandb
import yaml

POLL_SECONDS = 0.5
NUMBER = re.compile(r"\d+(\.\d+)?e[-+]?\d+")
MAY_HOLD_SECRETS = {
    "api_key",
    "advantage_command",
    "command",
    "env",
    "headers",
    "loss_command",
    "options",
    "setup",
    "slurm_options",
    "ssh_options",
    "url",
}

Row = dict[str, float]


class MetricsFile:
    """Reads metrics.jsonl as it grows, and as a resumed run takes rows back and writes them again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.seen: list[tuple[int, int]] = []  # Each line's offset and hash.

    def new_rows(self) -> Iterator[Row]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            offset = self._seek_past_seen(file)
            for line in file:
                try:
                    row = json.loads(line)
                except ValueError:
                    return  # It is still being written, or a resume will take it back.
                if not line.endswith(b"\n"):
                    return
                self.seen.append((offset, hash(line)))
                offset += len(line)
                yield {name: math.nan if value is None else value for name, value in row.items()}

    def _seek_past_seen(self, file: BinaryIO) -> int:
        while self.seen:
            offset, digest = self.seen[-1]
            file.seek(offset)
            if hash(file.readline()) == digest:
                return file.tell()
            self.seen.pop()
        return file.seek(0)


def is_live(folder: Path) -> bool:
    try:
        with (folder / "troupe.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        # Where the file system has no locks, the file alone must do.
        return not isinstance(error, FileNotFoundError)
    return False


def is_done(folder: Path) -> bool:
    status = folder / "status.json"
    return status.exists() and json.loads(status.read_text())["state"] == "done"


def with_numbers(value: Any) -> Any:
    """PyYAML takes 1e-06 for text."""
    if isinstance(value, dict):
        return {key: with_numbers(inner) for key, inner in value.items()}
    return float(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value


def without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_secrets(inner) for key, inner in value.items() if key not in MAY_HOLD_SECRETS}
    return [without_secrets(inner) for inner in value] if isinstance(value, list) else value


def read_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = with_numbers(without_secrets(yaml.safe_load((folder / "config.yaml").read_text())))
    return config


def has_open_input() -> bool:
    return not select.select([sys.stdin], [], [], 0)[0]


def remembered_id(folder: Path) -> str:
    """So that a resumed run goes on with its W&B run."""
    file = folder / "logs" / "wandb.id"
    if not file.exists():
        file.write_text(secrets.token_hex(4))
    return os.environ.get("WANDB_RUN_ID") or file.read_text()


def follow(folder: Path, run: wandb.Run, wait: float, attached: bool) -> bool:
    """Returns whether the run reached its last step."""
    # W&B's own step cannot go back, so charts use the run's.
    run.define_metric("step")
    run.define_metric("*", step_metric="step")
    metrics = MetricsFile(folder / "metrics.jsonl")
    already_sent = run.summary.get("step", 0) if run.resumed else 0  # type: ignore[no-untyped-call]
    step: float = 0
    give_up = time.monotonic() + wait
    was_live = True
    while True:
        live = has_open_input() if attached else is_live(folder)
        for row in metrics.new_rows():
            step = row["step"]
            if step > already_sent:
                run.log(row)
        already_sent = 0
        if live:
            give_up = time.monotonic() + wait
        elif not (folder / "config.yaml").exists():
            return False
        elif is_done(folder):
            return True
        elif time.monotonic() >= give_up:
            return False
        elif was_live:
            print(f"{folder}: logged up to step {step}; waiting for the run to be resumed", file=sys.stderr)
        was_live = live
        time.sleep(POLL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument(
        "--wait",
        type=float,
        default=60,
        metavar="SECONDS",
        help="how long to wait for the run to start, or to be resumed (default: %(default)s)",
    )
    parser.add_argument("--attached", action="store_true", help="for run.wandb: end when standard input does")
    arguments = parser.parse_args()
    folder: Path = arguments.folder

    give_up = time.monotonic() + arguments.wait
    while not (folder / "config.yaml").exists():
        if time.monotonic() >= give_up:
            parser.error(f"{folder} has no config.yaml; name the run.dir of a run")
        time.sleep(POLL_SECONDS)

    name = os.environ.get("WANDB_NAME", folder.resolve().name)
    again: dict[str, Any] = {"id": remembered_id(folder), "resume": "allow"} if arguments.attached else {}
    with wandb.init(name=name, config=read_config(folder), **again) as run:
        if not follow(folder, run, 0 if arguments.attached else arguments.wait, arguments.attached):
            print(f"{folder}: the run ended before its last step", file=sys.stderr)


if __name__ == "__main__":
    main()
