"""Trains a config with its length reward or its loss written in Python: CONFIG reward|loss TARGET_CHARACTERS."""

import sys
from typing import Any

import troupe

config, piece, target = sys.argv[1], sys.argv[2], int(sys.argv[3])


def length(completions: list[str], **kwargs: Any) -> list[float]:
    return [-abs(len(text) - target) / target for text in completions]


def ppo(logprobs: Any, old_logprobs: Any, advantages: Any) -> Any:
    ratio = (logprobs - old_logprobs).exp()
    return (-advantages * ratio).maximum(-advantages * ratio.clamp(0.8, 1.2))


if piece == "reward":
    troupe.train(config, reward=length)
else:
    troupe.train(config, loss=ppo)
