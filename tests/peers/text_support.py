"""Tokenizer folders, and the ids that Troupe gives with them."""

import json
from pathlib import Path
from typing import Any

from programs import TROUPE, json_lines, run

DATA_PROBE = TROUPE.parent / "tests/peers/data_probe"


def write_folder(folder: Path, tokenizer: dict[str, Any], model_type: str = "llama", **settings: Any) -> Path:
    """`settings` go into tokenizer_config.json."""
    files = {
        "config.json": {"model_type": model_type},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **settings},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def token_ids(folder: Path | str, requests: list[dict[str, Any]]) -> list[list[int]]:
    return [reply["ids"] for reply in json_lines(run(TROUPE, "tokenize", "--model", folder, rows=requests).stdout)]


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def loaded_rows(model: Path, kind: str, source: Path, **settings: Any) -> list[dict[str, Any]]:
    """`kind` is prompts or examples, and `settings` are keys of the config's data section."""
    rows: list[dict[str, Any]] = json_lines(run(DATA_PROBE, model, kind, json.dumps(settings), source).stdout)
    return rows
