"""Turns rows that are in memory into files, which the program then checks as it does any."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import IO, Any

from troupe import _cache
from troupe._errors import InputError

_BATCH_ROWS = 1000


def as_source(key: str, given: Any) -> Any:
    """`given` as the config's `key` takes it."""
    if given is None or isinstance(given, (str, os.PathLike)):
        return given
    if isinstance(given, Mapping):
        return {name: _as_named_source(f"{key}.{name}", source) for name, source in given.items()}
    if _is_a(given, "datasets", "Dataset"):
        if given.format["type"] == "custom":  # Its transform is applied as rows are read.
            return _cache.store(key, ".jsonl", lambda file: _write_json(key, given, file))
        table = given.with_format("arrow")
        return _cache.store(key, ".arrow", lambda file: _write_arrow(table[:0].schema, table.iter(_BATCH_ROWS), file))
    if _is_a(given, "pandas", "DataFrame"):
        return as_source(key, given.to_dict("records"))
    if _is_a(given, "pyarrow", "Table"):
        return _cache.store(key, ".arrow", lambda file: _write_arrow(given.schema, [given], file))
    if not isinstance(given, (list, tuple)):
        raise InputError(f"{key}: got a {type(given).__name__}; give a path, a list of dicts, a Dataset or a DataFrame")
    if given and not any(isinstance(row, Mapping) for row in given):
        return [as_source(key, part) for part in given]
    return _cache.store(key, ".jsonl", lambda file: _write_json(key, given, file))


def _as_named_source(key: str, given: Any) -> Any:
    if isinstance(given, Mapping) and "path" in given:
        return {**given, "path": as_source(key, given["path"])}
    return given if isinstance(given, Mapping) else as_source(key, given)


def _is_a(value: Any, module: str, name: str) -> bool:
    """A caller who has such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _write_arrow(schema: Any, tables: Iterable[Any], file: IO[bytes]) -> None:
    import pyarrow

    with pyarrow.ipc.new_stream(file, schema) as stream:
        for table in tables:
            stream.write_table(table, max_chunksize=_BATCH_ROWS)


def _write_json(key: str, rows: Iterable[Any], file: IO[bytes]) -> None:
    for index, row in enumerate(rows):
        try:
            file.write(json.dumps(row, default=_plain).encode() + b"\n")
        except (TypeError, ValueError) as error:
            raise InputError(f"{key}: row {index}: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if _is_a(value, "pandas.api.typing", "NAType") or _is_a(value, "pandas.api.typing", "NaTType"):
        return None
    for method in ("tolist", "isoformat"):  # Arrays and their scalars; dates and times.
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}; give text, numbers, lists and dicts")
