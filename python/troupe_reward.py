"""Turns one Python function into a `command` reward. Troupe puts this module on the command's PYTHONPATH.

    import troupe_reward

    def score(response: str, label: str) -> float:
        return float(label in response)

    troupe_reward.serve(score)

The function is given what its parameters name: `response`, or `responses` to score a whole group at once, and any of
`prompt`, `messages`, `label`, `columns` and the names of the row's other columns. It needs Python 3.8 or later.
"""

from __future__ import annotations

import functools
import inspect
import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TextIO

__all__ = ["serve"]


def serve(function: Callable[..., object]) -> None:
    """Answers Troupe's requests with `function` until the run ends.

    A score is a number, a bool (correct or wrong), or a dict with "reward" and, if wanted, "verdict", "answer" and more
    numbers, which are logged. An exception is reported to Troupe, with its traceback.
    """
    parameters = inspect.signature(function).parameters
    if ("response" in parameters) == ("responses" in parameters):
        raise TypeError("a reward function needs one parameter named `response`, or `responses` for a whole group")
    requests, replies = _take_standard_streams()
    for line in requests:
        try:
            reply = {"scores": _score_group(function, parameters, json.loads(line))}
        except Exception:
            reply = _failure()
        replies.write("\n" + json.dumps(reply) + "\n")  # An earlier print may have left its line unfinished.
        replies.flush()


@functools.lru_cache(maxsize=None)  # noqa: UP033 - `cache` came after Python 3.8.
def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Keeps both for the protocol: from now on, Python, C code and subprocesses print to stderr and read nothing."""
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return requests, replies


def _score_group(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], request: dict[str, Any]
) -> list[dict[str, Any]]:
    offered = {**request["columns"], **request}
    responses = offered.pop("responses")
    offered.pop("response", None)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    if "responses" in parameters:
        return [_as_score(result) for result in _result(function(responses=responses, **offered))]
    scores = []
    for response in responses:
        try:
            scores.append(_as_score(_result(function(response=response, **offered))))
        except Exception:
            scores.append(_failure())
    return scores


def _result(returned: Any) -> Any:
    if not inspect.iscoroutine(returned):
        return returned
    import asyncio  # Slow to import, and seldom needed.

    global _loop  # noqa: PLW0603 - An asynchronous client is tied to the loop that first ran it.
    _loop = _loop or asyncio.new_event_loop()
    return _loop.run_until_complete(returned)


_loop: Any = None


def _as_score(result: Any) -> dict[str, Any]:
    fields = dict(result) if isinstance(result, Mapping) else {"reward": result}
    if "reward" not in fields:
        raise ValueError(f'the reward function returned a dict without "reward": {result!r:.200}')
    reward = fields.pop("reward")
    if hasattr(reward, "item"):  # From NumPy or PyTorch, whose bool is not Python's.
        reward = reward.item()
    score: dict[str, Any] = {"reward": _finite("the reward", reward)}
    if isinstance(reward, bool):
        score["verdict"] = "correct" if reward else "wrong"
    for name in ("verdict", "answer"):
        if (text := fields.pop(name, None)) is not None:
            score[name] = str(text).encode(errors="replace").decode()
    metrics = {**fields.pop("metrics", {}), **fields}
    score["metrics"] = {str(name): _finite(f"the metric {name!r}", value) for name, value in metrics.items()}
    return score


def _finite(what: str, value: Any) -> float:
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise ValueError(f"{what} is {value!r:.200}; return a finite number")
    return float(value)


def _failure() -> dict[str, Any]:
    kind, error, frames = sys.exc_info()
    text = "".join(traceback.format_exception(kind, error, frames and frames.tb_next))
    return {"error": text.strip().encode(errors="replace").decode()}


# Under Troupe, what the script prints from here on is never taken for a reply. Its own children must not do the same.
if os.environ.pop("TROUPE_CHILD", None):
    _take_standard_streams()
