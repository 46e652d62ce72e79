"""Runs one command of the program, and meanwhile does the work that must be on the calling thread."""

import os
import queue
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO

from troupe import _program
from troupe._errors import InputError, RunError

Tasks = queue.SimpleQueue[Callable[[], None] | None]

_BAD_INPUT = 2
# The program names the pipe that its settings came through, and gives remedies for a command line.
_IN_PYTHON = {
    r"/dev/fd/\d+(:\d+)?: ": "",
    r"add it to the file, or pass ": "give ",
    r"\b(\w+)\.(\w+)=PATH": r'\1={"\2": PATH}',
    r"(troupe train )?--resume": "resume=True",
}


@dataclass
class Outcome:
    status: int = 0
    output: str = ""
    errors: list[str] = field(default_factory=list)
    interrupted: bool = False

    def check(self, cause: BaseException | None = None) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        if self.status == 0:
            return
        message = "\n".join(self.errors) or f"the program was stopped, with the status {self.status}"
        raise (InputError if self.status == _BAD_INPUT else RunError)(message) from cause


def run(
    command: str,
    config: str,
    options: Sequence[str] = (),
    *,
    log: Callable[[str], None] = lambda line: None,
    variables: Mapping[str, str] | None = None,
    tasks: Tasks | None = None,
) -> Outcome:
    """`config` is the text of a config file. `log` gets each line of the log but the errors, on this thread."""
    work: Tasks = tasks or queue.SimpleQueue()
    outcome = Outcome()
    environment = {**_program.environment(), **(variables or {}), "TROUPE_CALLER_PID": str(os.getpid())}
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb", buffering=0) as config_pipe:
        process = subprocess.Popen(
            [_program.find(), command, f"/dev/fd/{reader}", *options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[reader],
            env=environment,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C must reach it once, whether from a terminal or from a notebook.
        )
        sent = os.dup(config_pipe.fileno())

    def feed_and_collect() -> None:
        with suppress(BrokenPipeError), os.fdopen(sent, "w", encoding="utf-8") as pipe:
            pipe.write(config)
        for line in process.stdout or ():
            outcome.output += line
            if command == "train":
                work.put(lambda line=line: log(_in_python(line.rstrip("\n"))))  # type: ignore[misc]
        work.put(None)

    def follow_log() -> None:
        _sort_log(process.stderr, outcome.errors, lambda line: work.put(lambda: log(line)))
        work.put(None)

    readers = [threading.Thread(target=each, daemon=True) for each in (feed_and_collect, follow_log)]
    with process, _passing_on_ctrl_c(process, outcome):
        try:
            for each in readers:
                each.start()
            for _ in readers:
                while task := work.get():
                    task()
        except BaseException:
            process.terminate()
            for each in readers:
                each.join()
            raise
    outcome.status = process.returncode
    return outcome


def _in_python(line: str) -> str:
    for pattern, replacement in _IN_PYTHON.items():
        line = re.sub(pattern, replacement, line)
    return line


def _sort_log(lines: IO[str] | None, errors: list[str], log: Callable[[str], None]) -> None:
    in_error = False
    for raw in lines or ():
        line = _in_python(raw.rstrip("\n"))
        # A message's later lines are indented.
        in_error = line.startswith("error: ") or (in_error and line.startswith(" "))
        (errors.append if in_error else log)(line.removeprefix("error: "))


@contextmanager
def _passing_on_ctrl_c(process: "subprocess.Popen[str]", outcome: Outcome) -> Iterator[None]:
    """The first has the run save and stop. The second ends it at once, and also interrupts a function that is stuck."""

    def pass_on(*_: object) -> None:
        process.send_signal(signal.SIGINT)
        if outcome.interrupted:
            raise KeyboardInterrupt
        outcome.interrupted = True

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, pass_on)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
