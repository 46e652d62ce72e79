"""Runs clang-tidy on the given C++ files and on the sources that include them, skipping what has passed before."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".deps" / os.environ.get("TROUPE_TOOLCHAIN", "build")
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troupe/clang-tidy"
TOOLS = ROOT / ".deps/lint/bin"
# Compiler warnings are GCC's job.
CLANG_FLAGS = [f"--gcc-toolchain={TOOLCHAIN}", f"--sysroot={TOOLCHAIN}/x86_64-conda-linux-gnu/sysroot", "-w"]
CLANG_TIDY = [
    str(TOOLS / "clang-tidy"),
    "--quiet",
    f"-p={ROOT}/build",
    *(f"--extra-arg={flag}" for flag in CLANG_FLAGS),
]
# Most of the time goes to parsing these. Sources that include the same ones share a precompiled header.
# Catch2 is left out, since its CHECK must come after the one in LibTorch.
HEAVY_HEADERS = {
    "<ATen/": ["ATen/core/Tensor.h"],
    "<caf/": ["caf/actor_system.hpp", "caf/typed_event_based_actor.hpp"],
}
STANDARD_HEADERS = ["algorithm", "chrono", "filesystem", "functional", "map", "ranges", "thread"]
LEAST_SHARERS = 5
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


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
    settings += [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    digest = hashlib.sha256(" ".join(CLANG_TIDY + commands).replace(str(ROOT), "").encode())
    for file in [*settings, *sorted(with_includes(source))]:
        if file.exists():
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def compile_commands() -> dict[Path, list[str]]:
    """A kernel's source has one command for each instruction set."""
    commands: dict[Path, list[str]] = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        if "/troupe-joined/" not in entry["file"]:  # Its members have entries of their own.
            commands.setdefault(Path(entry["file"]), []).append(entry["command"])
    return commands


def preamble_of(source: Path, command: str) -> tuple[str, str]:
    """The flags and the text of a header that may be compiled ahead for it."""
    text = "".join(file.read_text(errors="replace") for file in with_includes(source))
    heavy = [header for mark, headers in HEAVY_HEADERS.items() if mark in text for header in headers]
    flags = command.partition(" -o ")[0].partition(" ")[2]
    return flags, "".join(f"#include <{header}>\n" for header in STANDARD_HEADERS + heavy)


def precompile(preamble: tuple[str, str], folder: Path) -> list[str]:
    """Returns the arguments that make clang-tidy use it."""
    flags, text = preamble
    header = folder / f"{hash(preamble)}.h"
    header.write_text(text)
    compiler = [str(TOOLS / "clang++-22"), *shlex.split(flags), *CLANG_FLAGS, "-fpch-instantiate-templates"]
    subprocess.run([*compiler, "-xc++-header", header, "-o", f"{header}.pch"], check=True)
    return ["--extra-arg=-include-pch", f"--extra-arg={header}.pch"]


def check(source: Path, record: Path, options: list[str]) -> bool:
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
    preambles = [preamble_of(source, commands[source][0]) for source in stale]
    shared = [preamble for preamble in set(preambles) if preambles.count(preamble) >= LEAST_SHARERS]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        compiled = dict(zip(shared, pool.map(lambda each: precompile(each, Path(folder)), shared), strict=True))
        options = [compiled.get(preamble, []) for preamble in preambles]
        failures = list(pool.map(check, stale.keys(), stale.values(), options)).count(False)
    print(f"{len(records)} sources: {len(records) - len(stale)} unchanged since they passed, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
