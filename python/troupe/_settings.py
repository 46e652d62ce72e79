"""Writes the keyword arguments out as a config. The program alone knows the keys, and checks them."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from troupe._callables import Callables, is_async, name_of
from troupe._errors import InputError
from troupe._rows import as_source

_NO_DEADLINE = 1e6

Config = str | os.PathLike[str] | None


def with_data_stored(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Spells out `model`, `teacher` and `data`, and puts rows that are in memory into files."""
    full = dict(sections)
    for section in ("model", "teacher"):
        if _is_a_loaded_model(model := full.get(section)):
            raise InputError(f"{section}: got a loaded model; give its name, or save_pretrained it and give the folder")
        if model is not None and not isinstance(model, Mapping):
            full[section] = {"path": model}
    if (data := full.get("data")) is not None:
        data = data if isinstance(data, Mapping) else {"train": data}
        is_split = type(data).__name__ == "DatasetDict"
        if is_split and (held_out := [name for name in data if name != "train"]):
            data = {"train": data.get("train"), "eval": {name: data[name] for name in held_out}}
        full["data"] = {
            key: as_source(key, value) if key in ("train", "eval") else value for key, value in data.items()
        }
    return full


def config_text(config: Config, sections: Mapping[str, Any], callables: Callables | None) -> str:
    """Without `callables`, each function gets a command that is never run."""

    def command(*arguments: Any, **options: Any) -> list[str]:
        return callables.command(*arguments, **options) if callables else ["python"]

    full = dict(sections)
    if (reward := full.get("reward")) is not None:
        full["reward"] = _reward_or_list(reward, command)
    if isinstance(data := full.get("data"), Mapping) and isinstance(sources := data.get("train"), Mapping):
        full["data"] = {**data, "train": {name: _source(given, command) for name, given in sources.items()}}
    if (environment := full.get("environment")) is not None:
        environment = _as_section(environment)
        if callable(make := environment.get("kind")):
            environment.update(kind="command", command=command("environment", make))
        full["environment"] = environment
    if (agent := full.pop("agent", None)) is not None:
        if not callable(agent) or "kind" in (environment or {}):
            raise InputError("agent: give a function, and no `environment` but a dict of further keys")
        full["environment"] = {**(environment or {}), "kind": "agent", "command": command("agent", agent)}
    for piece in ("advantage", "loss"):
        algorithm = full.get("algorithm") or {}
        if not isinstance(algorithm, Mapping):
            break
        if piece in full and piece in algorithm:
            raise InputError(f"{piece}: is also given in algorithm; keep one")
        if callable(given := full.pop(piece, algorithm.get(piece))):
            full["algorithm"] = {**algorithm, piece: "command", f"{piece}_command": command(piece, given)}
        elif given is not None:
            full["algorithm"] = {**algorithm, piece: given}
    if config is not None:
        full["extends"] = config
    # JSON is YAML. Unescaped, a character beyond U+FFFF is not split into surrogates.
    return "{" + ", ".join(f"{json.dumps(key)}: {_as_json(key, value)}" for key, value in full.items()) + "}"


def _as_json(key: str, value: Any) -> str:
    try:
        return json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}: {error}") from None


def _is_a_loaded_model(model: Any) -> bool:
    return hasattr(model, "state_dict")


def _as_section(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {"kind": given}


def _source(given: Any, command: Any) -> Any:
    if not isinstance(given, Mapping) or given.get("reward") is None:
        return given
    return {**given, "reward": _reward_or_list(given["reward"], command)}


def _reward_or_list(given: Any, command: Any) -> Any:
    return _rewards(given, command) if isinstance(given, (list, tuple)) else _reward(given, command)


def _reward(given: Any, command: Any) -> dict[str, Any]:
    section = _as_section(given)
    if isinstance(kind := section.get("kind"), (list, tuple)):
        section["kind"] = _rewards(kind, command)
    elif _is_a_loaded_model(kind):
        raise InputError('reward: got a loaded model; give {"kind": "model", "path": its name or folder}')
    elif callable(kind):
        if not is_async(kind):
            section.setdefault("concurrency", 1)
        alone = section.get("concurrency") == 1
        if alone:  # As in TRL. A deadline would also count the wait for the other rewards.
            section.setdefault("timeout_seconds", _NO_DEADLINE)
        section.update(kind="command", command=command("reward", kind, on_calling_thread=alone))
    return section


def _rewards(items: Any, command: Any) -> list[dict[str, Any]]:
    parts = []
    seen: Counter[str] = Counter()
    for item in items:
        is_weighted = isinstance(item, tuple) and len(item) == 2
        part = {**_as_section(item[0]), "weight": item[1]} if is_weighted else _as_section(item)
        if callable(part.get("kind")) and "name" not in part:
            name = name_of(part["kind"])
            seen[name] += 1
            part["name"] = name if seen[name] == 1 else f"{name}_{seen[name]}"
        parts.append(_reward(part, command))
    return parts


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"got {value!r:.80}; rows go in `data`, functions in `reward`, `environment`, `agent`, `advantage` or `loss`"
    )
