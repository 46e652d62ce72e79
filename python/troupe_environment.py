"""Turns one Python class into a `command` environment. Troupe puts this module on the command's PYTHONPATH.

    import troupe_environment

    class Quiz:
        def __init__(self, label: str) -> None:
            self.label = label

        def step(self, action: str) -> dict:
            right = self.label in action
            return {"observations": "No. Try again.", "reward": right, "done": right}

    troupe_environment.serve(Quiz)

Each episode has an instance of its own, which is given what its parameters name: any of `prompt`, `messages`, `label`,
`columns`, `options`, `seed`, `sample`, `max_turns` and the names of the row's other columns, or SkyRL's `env_config`
and `extras`. It may also have `init`, `close`, `get_metrics`, `save`, `load` and `stop`. If `step` has a parameter
`tool_calls`, it gets the parsed calls to `tools`, a list of OpenAI's schemas. It needs Python 3.8 or later.
"""

from __future__ import annotations

import inspect
import json
import math
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

from troupe_reward import (
    _failure,
    _finite,
    _named,
    _needed_columns,
    _result,
    _ShapeError,
    _take_standard_streams,
    _valid_text,
)

__all__ = ["serve"]

_GIVEN = ("prompt", "messages", "label", "columns", "options", "seed", "sample", "max_turns", "env_config", "extras")
_STEP_KEYS = ("observations", "reward", "done", "correct", "metadata", "postprocessed_action")


def serve(make: Callable[..., object]) -> None:
    """Answers Troupe's calls with instances of `make` until the run ends. An exception is reported to Troupe."""
    _serve_lines(make, *_take_standard_streams())


def _serve_lines(make: Callable[..., object], requests: Iterable[str], replies: TextIO) -> None:
    environment = None
    for line in requests:
        try:
            request = json.loads(line)
            reply: dict[str, Any]
            if request["call"] == "describe":
                reply = {"columns": _needed_columns(inspect.signature(make).parameters, _GIVEN)}
            elif request["call"] == "init":
                environment = _construct(make, request)
                reply = _init(environment, request)
            elif request["call"] == "step":
                reply = _step(environment, request["action"], request.get("tool_calls", []))
            else:
                reply, closing, environment = {}, environment, None
                _call(closing, "close")
            text = json.dumps(reply, allow_nan=False)
        except SystemExit:
            traceback.print_exc()  # Python would exit without a traceback.
            raise
        except Exception:
            text = json.dumps(_failure())
        replies.write("\n" + text + "\n")  # An earlier print may have left its line unfinished.
        replies.flush()
    _call(environment, "close")


def _call(environment: Any, method: str, *arguments: Any) -> Any:
    return _result(getattr(environment, method)(*arguments)) if hasattr(environment, method) else None


def _construct(make: Callable[..., object], request: dict[str, Any]) -> Any:
    own = {name: value for name, value in request.items() if name not in ("call", "state")}
    extras = {"label": request["label"], **request["columns"], "max_turns": request["max_turns"]}
    offered = {**request["columns"], **own, "env_config": request["options"], "extras": extras}
    return _result(make(**_named(inspect.signature(make).parameters, offered)))


def _init(environment: Any, request: dict[str, Any]) -> dict[str, Any]:
    original = json.loads(json.dumps(request["messages"]))  # `init` may change the list in place.
    opened = _call(environment, "init", request["messages"])
    if isinstance(opened, tuple):
        opened = opened[0]
    if request["state"] is not None:
        _result(environment.load(json.loads(request["state"])))
    messages = _as_messages(request["messages"] if opened is None else opened)
    stop = getattr(environment, "stop", [])
    return {
        "messages": None if messages == original else messages,
        "stop": [stop] if isinstance(stop, str) else stop,
        # An environment that takes no calls may have a member of this name for its own use.
        "tools": getattr(environment, "tools", None) if _takes_calls(environment) else None,
    }


def _takes_calls(environment: Any) -> bool:
    return hasattr(environment, "step") and "tool_calls" in inspect.signature(environment.step).parameters


def _step(environment: Any, action: str, calls: list[dict[str, Any]]) -> dict[str, Any]:
    result = _result(environment.step(action, **({"tool_calls": calls} if _takes_calls(environment) else {})))
    if not isinstance(result, Mapping) or "done" not in result:
        raise _ShapeError(f'step returned {result!r:.200}; return a dict with "observations", "reward" and "done"')
    if unknown := [key for key in result if key not in _STEP_KEYS]:
        raise _ShapeError(f"step returned the unknown keys {unknown!r:.200}; the keys are {', '.join(_STEP_KEYS)}")
    reward = _plain(result.get("reward", 0.0))
    correct = result.get("correct", reward if isinstance(reward, bool) else None)
    metrics = {**(result.get("metadata") or {}), **(_call(environment, "get_metrics") or {})}
    return {
        "observations": _as_messages(result.get("observations") or []),
        "reward": None if reward is None else _finite("the reward", reward),
        "done": _flag("done", result["done"]),
        "correct": None if correct is None else _flag("correct", correct),
        "metrics": {
            str(name): float(value)
            for name, given in metrics.items()
            if isinstance(value := _plain(given), (int, float)) and math.isfinite(value)
        },
        "state": json.dumps(_call(environment, "save")) if hasattr(environment, "save") else None,
    }


def _flag(name: str, value: Any) -> bool:
    if isinstance(value, str):  # Even "false" would count as true.
        raise _ShapeError(f"step returned {name!r} as the text {value!r:.200}; return True or False")
    return bool(value)


def _plain(value: Any) -> Any:
    """Converts a NumPy or PyTorch scalar to a Python one."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _as_messages(given: Any) -> list[dict[str, Any]]:
    entries = [given] if isinstance(given, (str, Mapping)) else given
    messages = [{"role": "user", "content": entry} if isinstance(entry, str) else dict(entry) for entry in entries]
    for message in messages:
        if isinstance(message.get("content"), str):  # A tool's output may hold lone surrogates.
            message["content"] = _valid_text(message["content"])
    return messages
