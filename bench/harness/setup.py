"""What every trial shares: the programs, the cores, the models and the prompts."""

import os
import shutil
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from harness.process import BenchError, Finished, json_lines, run, say

ROOT = Path(__file__).resolve().parents[2]
TROUPE = ROOT / "build/troupe"
PROGRAMS = ROOT / "build/bench"
INPUTS = ROOT / ".deps/bench-inputs"
GSM8K = "https://raw.githubusercontent.com/openai/grade-school-math/master/grade_school_math/data/train.jsonl"
CORES = len(os.sched_getaffinity(0))
# Without these instructions PyTorch emulates bf16, which is several times slower than fp32.
HAS_BF16 = not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
TRL_PRECISIONS = ("fp32", "autocast", "bf16") if HAS_BF16 else ("fp32",)
# By default malloc hands each large tensor back to the kernel, and PyTorch then spends much of its time on page faults.
KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}:glibc.malloc.hugetlb=1"
}


def worker(
    name: str, request: Mapping[str, object], conda: str = "peers", variables: Mapping[str, str] = {}
) -> Finished:
    """Runs bench/workers/NAME.py in one of the conda environments."""
    command: list[str | Path] = [ROOT / ".deps" / conda / "bin/python", "-m", f"workers.{name}"]
    return run(command, {**request, "threads": CORES}, environment={**variables, "PYTHONPATH": str(ROOT / "bench")})


def made_once(path: Path, name: str, request: Mapping[str, object], conda: str = "peers") -> Path:
    """Has a worker write `path` atomically, unless it exists."""
    if not path.exists():
        say(f"making {path}")
        scratch = INPUTS / "unfinished"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        worker(name, {**request, "output": str(scratch / path.name)}, conda)
        (scratch / path.name).rename(path)
    return path


def download_gsm8k() -> Path:
    path = INPUTS / "gsm8k-train.jsonl"
    if path.exists():
        return path
    INPUTS.mkdir(parents=True, exist_ok=True)
    try:
        urllib.request.urlretrieve(GSM8K, path.with_suffix(".part"))
    except OSError as error:
        raise BenchError(f"could not download {GSM8K} ({error}); give a copy with --prompts") from error
    return path.with_suffix(".part").rename(path)


@dataclass(frozen=True)
class Setup:
    steps: int
    gsm8k: Path | None
    trl_micro_batch: int
    trl_cache: str
    smoke: bool
    dtype: str = "fp32"  # Troupe's compute type.
    trl_precisions: tuple[str, ...] = TRL_PRECISIONS

    def model(self, name: str) -> Path:
        """One of the models that bench/workers/make_model.py knows."""
        name = "small" if self.smoke else name
        return made_once(INPUTS / name, "make_model", {"name": name})

    def length(self, tokens: int) -> int:
        return min(tokens, 8) if self.smoke else tokens

    def questions(self, count: int, tokens: int | None = None) -> list[str]:
        """GSM8K's first questions. With `tokens`, each runs on into the next ones until it is that long."""
        questions = [row["question"] for row in json_lines(self.gsm8k_file().read_text())]
        if len(questions) < count:
            raise BenchError(f"this workload needs {count} questions, and {self.gsm8k_file()} has {len(questions)}")
        if tokens is None:
            return questions[:count]
        tokenizer = Tokenizer.from_file(str(self.model("smollm2") / "tokenizer.json"))
        runs = (" ".join(questions[first : first + tokens // 10]) for first in range(count))
        return [tokenizer.decode(tokenizer.encode(text).ids[:tokens]) for text in runs]

    def gsm8k_file(self) -> Path:
        if self.gsm8k and not self.gsm8k.exists():
            raise BenchError(f"--prompts: {self.gsm8k} does not exist")
        return self.gsm8k or download_gsm8k()
