"""Keeps what a run is given from memory, as files that are named after their contents."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO


def store(stem: str, suffix: str, write: Callable[[IO[bytes]], object]) -> str:
    """The file outlives the call, since a Slurm job or `troupe train --resume` reads it later. Only its owner can."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "troupe/inputs"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            write(file)
        digest = hashlib.sha256()
        with draft.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return str(draft.replace(folder / f"{stem}-{digest.hexdigest()[:12]}{suffix}"))
