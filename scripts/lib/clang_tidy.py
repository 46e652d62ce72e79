"""Runs clang-tidy on what the build compiles of the given C++ files, skipping what has passed before.

Most of its time goes to the libraries' headers, so it reads a folder's sources joined, as the compiler does.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".deps" / os.environ.get("TROUPE_TOOLCHAIN", "build")
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troupe/clang-tidy"
JOINED = ROOT / "build/troupe-joined"
TOOLS = ROOT / ".deps/lint/bin"
# Compiler warnings are GCC's job.
CLANG_FLAGS = [f"--gcc-toolchain={TOOLCHAIN}", f"--sysroot={TOOLCHAIN}/x86_64-conda-linux-gnu/sysroot", "-w"]
CLANG_TIDY = [
    str(TOOLS / "clang-tidy"),
    "--quiet",
    f"-p={ROOT}/build",
    *(f"--extra-arg={flag}" for flag in CLANG_FLAGS),
]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = INCLUDE.findall(file.read_text(errors="replace"))
    candidates = (folder / name for name in names for folder in (file.parent, ROOT))
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def with_includes(source: Path) -> set[Path]:
    found, pending = set(), [source]
    while pending:
        file = pending.pop()
        if file not in found:
            found.add(file)
            pending += direct_includes(file)
    return found


def fingerprint(source: Path, commands: list[str]) -> str:
    """Hashes all that the verdict depends on. The environment files stand for the tool and the libraries' headers."""
    settings = [ROOT / "environment.yml", ROOT / "scripts/environments/lint.yml"]
    settings += [ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy"]
    settings += [source.parents[1] / ".clang-tidy"] if source.is_relative_to(ROOT / "tests/cuda") else []
    digest = hashlib.sha256(" ".join(CLANG_TIDY + commands).replace(str(ROOT), "").encode())
    for file in [*settings, *sorted(with_includes(source))]:
        if file.exists():
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def compile_commands() -> dict[Path, list[str]]:
    """A kernel's source has one command for each instruction set."""
    commands: dict[Path, list[str]] = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        if "_separately.dir/" not in entry["output"] and not entry["file"].endswith(".pb.cc"):
            commands.setdefault(Path(entry["file"]), []).append(entry["command"])
    return commands


def check(source: Path, record: Path) -> bool:
    # clang-tidy looks for its settings above the source, and a joined one lies in the build folder.
    options = [f"--config-file={ROOT}/tests/.clang-tidy"] if source.is_relative_to(JOINED / "tests") else []
    command = [*CLANG_TIDY, *options, str(source)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        print(f"{source.relative_to(ROOT)}:\n{result.stdout}{result.stderr}", flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()

    wanted = {file.resolve() for file in arguments.files}
    commands = {source: own for source, own in compile_commands().items() if with_includes(source) & wanted}
    records = {source: PASSES / fingerprint(source, own) for source, own in commands.items()}
    stale = {source: record for source, record in records.items() if not record.exists()}
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(check, stale.keys(), stale.values())).count(False)
    print(f"{len(records)} sources: {len(records) - len(stale)} unchanged since they passed, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
