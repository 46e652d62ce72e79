"""Tasks of reasoning-gym, as files for a run."""

import json
from pathlib import Path

from harness.setup import worker


def write_task(folder: Path, task: str, held_out: int, **options: int) -> list[str]:
    """Returns the overrides that name the files."""
    splits = worker("gym_rows", {"task": task, "held_out": held_out, "options": options}, "gym").reply()
    for split, rows in splits.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [f"data.{split}={folder / split}.jsonl" for split in splits]
