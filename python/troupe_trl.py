"""Puts a reward's request in the terms of TRL's GRPOTrainer, for `troupe_reward`. It does not need TRL."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

GIVEN = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")


def is_reward_function(parameters: Mapping[str, inspect.Parameter]) -> bool:
    if "completions" in parameters or "completion_ids" in parameters:
        return True
    if "prompts" in parameters:
        return "response" not in parameters and "responses" not in parameters
    return bool(parameters) and all(
        each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()
    )


class Call:
    """The arguments for one group, and what the function logs through them."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._metrics: dict[str, float] = {}
        self._extras: dict[str, Sequence[Any]] = {}
        row = {**request["columns"], **request["original"]}
        texts = request["responses"]
        for token in request["special_tokens"]:
            texts = [text.replace(token, "") for text in texts]
        columns = {name: [copy.deepcopy(value) for _ in texts] for name, value in row.items()}
        prompts = columns.pop("prompt")
        is_chat = not isinstance(row["prompt"], str)
        # TRL counts the steps that are done.
        done = request["step"] if request["evaluation"] else request["step"] - 1
        self.arguments = {
            **columns,
            "prompts": prompts,
            "completions": [[{"role": "assistant", "content": text}] for text in texts] if is_chat else texts,
            "completion_ids": request["response_ids"],
            "trainer_state": SimpleNamespace(global_step=done, max_steps=request["steps"]),
            "log_extra": self._extras.__setitem__,
            "log_metric": self._metrics.__setitem__,
        }

    def score(self, index: int, reward: Any) -> dict[str, Any]:
        """TRL reads NaN as it does None, and logs what it is given without minding."""
        texts = {name: str(values[index]) for name, values in self._extras.items() if index < len(values)}
        metrics = {name: value for name, value in self._metrics.items() if math.isfinite(value)}
        # Under "metrics" no name has a meaning of its own, and a text still counts as one.
        return {"metrics": {**texts, **metrics}, "reward": None if reward != reward else reward}
