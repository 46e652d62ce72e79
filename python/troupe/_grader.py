"""The math grader, from one `troupe grade` that ends with this process."""

import functools
import json
import os
import subprocess
import threading
from typing import Any

from troupe import _program
from troupe._errors import InputError, RunError

_turn = threading.Lock()


def grade(response: str, label: str | float) -> bool:
    """Whether the response's final answer and the label are the same as mathematics, as `reward.kind: math` judges."""
    if not isinstance(response, str):
        raise InputError(f"response: got a {type(response).__name__}; give text, such as a message's content")
    # A fraction, or one of NumPy's numbers, spells itself.
    line = json.dumps({"response": response, "label": label}, default=str) + "\n"
    with _turn:
        grader = _grader(os.getpid())
        try:
            grader.stdin.write(line)
            grader.stdin.flush()
            if reply := grader.stdout.readline():
                return bool(json.loads(reply)["correct"])
            problem = grader.stderr.read().strip().removeprefix("error: ")
            raise (InputError if grader.wait() == 2 else RunError)(problem)
        except BaseException:
            # A reply that is left unread would be taken for the next one.
            _grader.cache_clear()
            grader.kill()
            grader.communicate()
            raise


@functools.cache
def _grader(_pid: int) -> Any:
    """A forked process gets its own."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [_program.find(), "grade"],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=_program.environment(),
        encoding="utf-8",
        start_new_session=True,
    )
