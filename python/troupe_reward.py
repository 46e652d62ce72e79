"""Turns one Python function into a `command` reward. Troupe puts this module on the command's PYTHONPATH.

    import troupe_reward

    def score(response: str, label: str) -> float:
        return float(label in response)

    troupe_reward.serve(score)

The function is given what its parameters name: `response`, or `responses` to score a whole group at once, and any of
`prompt`, `messages`, `label`, `columns`, `finish`, `prompt_ids`, `response_ids`, `step`, `evaluation` and the names of
the row's other columns. A function for TRL's GRPOTrainer, which takes `completions`, is called as TRL calls it. It
needs Python 3.8 or later.
"""

from __future__ import annotations

import functools
import inspect
import json
import math
import os
import sys
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any, TextIO

import troupe_trl

if TYPE_CHECKING:
    _Answer = Callable[[dict[str, Any]], dict[str, Any]]

__all__ = ["Outage", "serve"]

_OF_THE_ROW = ("prompt", "messages", "label", "columns")
_OF_THE_GROUP = ("prompt_ids", "step", "evaluation")
_OF_EACH_RESPONSE = ("finish", "response_ids")
_PROCESS = os.getpid()
_recent_errors: deque[BaseException] = deque(maxlen=16)  # The package `troupe` raises its own error from one of these.


class Outage(Exception):
    """Raise it when a service that the function calls is down or busy, and Troupe waits and asks again."""


class _ShapeError(ValueError):
    """What the user's code returned cannot be read. A traceback would show only this module."""


def serve(function: Callable[..., object]) -> None:
    """Answers Troupe's requests with `function` until the run ends.

    A score is a number, a bool (correct or wrong), None (to abstain), or a dict with "reward" and, if wanted,
    "verdict", "answer", more numbers, which are logged, and texts, which go to samples.jsonl. An exception is reported
    to Troupe, with its traceback.
    """
    _answer_lines(_answerer(function), *_take_standard_streams())


def _answerer(function: Callable[..., object]) -> _Answer:
    parameters = inspect.signature(function).parameters
    is_trl = troupe_trl.is_reward_function(parameters)
    if ("response" in parameters) == ("responses" in parameters) and not is_trl:
        raise TypeError(
            "a reward function needs one parameter named `response`, or `responses` or `completions` for a whole group"
        )
    given = troupe_trl.GIVEN if is_trl else ("response", "responses", *_OF_THE_ROW, *_OF_THE_GROUP, *_OF_EACH_RESPONSE)
    score = _score_as_trl if is_trl else _score_each if "response" in parameters else _score_group

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        if request.get("call") == "describe":
            return {"columns": _needed_columns(parameters, given), "singly": score is _score_each}
        return {"scores": score(function, parameters, request)}

    return answer


def _answer_lines(answer: _Answer, requests: Iterable[str], replies: TextIO) -> None:
    for line in requests:
        request = json.loads(line)
        try:
            reply = answer(request)
        except BaseException:
            reply = _failure()
        replies.write("\n" + json.dumps(reply) + "\n")  # An earlier print may have left its line unfinished.
        replies.flush()


@functools.lru_cache(maxsize=None)  # noqa: UP033 - `cache` came after Python 3.8.
def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Reserves stdin and stdout for the protocol: Python, C code and subprocesses print to stderr and read nothing."""
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return requests, replies


def _needed_columns(parameters: Mapping[str, inspect.Parameter], given: Collection[str]) -> list[str]:
    return [
        name
        for name, parameter in parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and parameter.default is parameter.empty
        and name not in given
    ]


def _named(parameters: Mapping[str, inspect.Parameter], offered: dict[str, Any]) -> dict[str, Any]:
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return offered
    return {name: value for name, value in offered.items() if name in parameters}


def _offered(request: dict[str, Any], of_responses: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a function may ask for. A column called `step`, say, overrides the built-in name."""
    columns = {name: value for name, value in request["columns"].items() if name not in ("response", "responses")}
    of_the_group = {name: request[name] for name in _OF_THE_GROUP}
    return {**of_the_group, **of_responses, **columns, **{name: request[name] for name in _OF_THE_ROW}}


def _score_group(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], request: dict[str, Any]
) -> list[dict[str, Any]]:
    offered = _offered(request, {name: request[name] for name in ("responses", *_OF_EACH_RESPONSE)})
    return _awaited([_as_entry(result) for result in _as_list(_result(function(**_named(parameters, offered))))])


def _score_as_trl(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], request: dict[str, Any]
) -> list[dict[str, Any]]:
    call = troupe_trl.Call(request)
    results = _as_list(_result(function(**_named(parameters, call.arguments))))
    return [_as_entry(call.score(index, result)) for index, result in enumerate(results)]


def _as_list(results: Any) -> list[Any]:
    if isinstance(results, (Mapping, Set, str, bytes)) or not isinstance(results, Iterable):
        raise _ShapeError(f"the function returned {results!r:.200}; return a list with a score for each response")
    return list(results)


def _score_each(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], request: dict[str, Any]
) -> list[dict[str, Any]]:
    entries = []
    for index, response in enumerate(request["responses"]):
        own = {"response": response, **{name: request[name][index] for name in _OF_EACH_RESPONSE}}
        try:
            entries.append(_as_entry(function(**_named(parameters, _offered(request, own)))))
        except BaseException:  # Code under test may call sys.exit().
            entries.append(_failure())
    return _awaited(entries)


def _as_entry(result: Any) -> Any:
    """A response's score or failure, or a coroutine that gives it."""
    try:
        return _entry_once_done(result) if inspect.isawaitable(result) else _as_score(result)
    except Exception:
        return _failure()


async def _entry_once_done(result: Awaitable[Any]) -> dict[str, Any]:
    try:
        return _as_score(await result)
    except BaseException:
        return _failure()


def _awaited(entries: list[Any]) -> list[dict[str, Any]]:
    """Runs the coroutines among `entries` concurrently."""
    pending = [entry for entry in entries if inspect.iscoroutine(entry)]
    done = iter(_result(_gather(pending)) if pending else ())
    return [next(done) if inspect.iscoroutine(entry) else entry for entry in entries]


async def _gather(coroutines: list[Any]) -> Any:
    import asyncio

    return await asyncio.gather(*coroutines)


def _result(returned: Any) -> Any:
    if not inspect.iscoroutine(returned):
        return returned
    import asyncio  # Slow to import, and seldom needed.

    global _loop  # noqa: PLW0603 - An asynchronous client is tied to the loop that first ran it.
    # Before Python 3.10, a semaphore that the script made at its top is already tied to the default loop.
    _loop = _loop or (asyncio.get_event_loop() if sys.version_info < (3, 10) else asyncio.new_event_loop())
    if _loop.is_running():  # The package `troupe` keeps one running, for all its threads.
        return asyncio.run_coroutine_threadsafe(returned, _loop).result()
    return _loop.run_until_complete(returned)


_loop: Any = None


def _as_score(result: Any) -> dict[str, Any]:
    fields = dict(result) if isinstance(result, Mapping) else {"reward": result}
    if "reward" not in fields:
        raise _ShapeError(f'the reward function returned a dict without "reward": {result!r:.200}')
    reward = fields.pop("reward")
    if hasattr(reward, "item"):  # From NumPy or PyTorch, whose bool is not Python's.
        reward = reward.item()
    score: dict[str, Any] = {"reward": None if reward is None else _finite("the reward", reward)}
    if isinstance(reward, bool):
        score["verdict"] = "correct" if reward else "wrong"
    for name in ("verdict", "answer"):
        if (text := fields.pop(name, None)) is not None:
            score[name] = _valid_text(text)
    score.update(metrics={}, texts={})
    for name, value in {**(fields.pop("metrics", None) or {}), **fields}.items():
        if isinstance(value, str):
            score["texts"][_valid_text(name)] = _valid_text(value)
        elif value is not None:
            score["metrics"][_valid_text(name)] = _finite(f"the field {name!r}", value, "a finite number or a text")
    return score


def _valid_text(value: Any) -> str:
    """`value` as text without lone surrogates, which are not valid UTF-8."""
    return str(value).encode(errors="replace").decode()


def _finite(what: str, value: Any, expected: str = "a finite number") -> float:
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise _ShapeError(f"{what} is {value!r:.200}; return {expected}")
    return float(value)


def _failure() -> dict[str, Any]:
    kind, error, frames = sys.exc_info()
    if isinstance(error, SystemExit) and os.getpid() != _PROCESS:
        raise error  # A process that the function forked must exit, and not send a second reply.
    if isinstance(error, _ShapeError):
        return {"error": _valid_text(error)}
    _recent_errors.extend([error] if error else [])
    text = "".join(traceback.format_exception(kind, error, frames and frames.tb_next))
    return {"error": _valid_text(text.strip()), **({"outage": True} if isinstance(error, Outage) else {})}


# Under Troupe, redirect prints so that none is taken for a reply. `pop` keeps child processes from doing so too.
if os.environ.pop("TROUPE_CHILD", None):
    _take_standard_streams()
