"""Sampling alone. Every engine reads one prompt once and continues it several times, with a warm model."""

from abc import abstractmethod
from dataclasses import dataclass, field

from harness.process import BenchError, run, say
from harness.setup import HAS_BF16, INPUTS, KEEP_FREED_MEMORY, PROGRAMS, TROUPE, Setup, made_once, worker
from harness.trial import Figures, Trial

NEW_TOKENS = 128


@dataclass(frozen=True)
class Job:
    model: str
    prompt: list[int]
    sequences: int
    new_tokens: int


@dataclass(frozen=True)
class Sampling(Trial):
    """The first round tries each of an engine's settings, and later rounds use the fastest."""

    sequences: int
    bits: int = 32  # Of each weight.
    fastest: list[str] = field(default_factory=list, compare=False, repr=False)

    @abstractmethod
    def settings(self) -> list[str]: ...

    @abstractmethod
    def seconds(self, setup: Setup, job: Job, setting: str) -> float: ...

    def run(self, setup: Setup) -> Figures:
        model = setup.model("smollm2")
        chat = {"messages": [{"role": "user", "content": setup.questions(1)[0]}]}
        prompt = run([TROUPE, "tokenize", "--model", model], chat).reply()["ids"]
        job = Job(str(model), prompt, self.sequences, setup.length(NEW_TOKENS))
        times = {setting: self.seconds(setup, job, setting) for setting in self.fastest or self.settings()}
        if len(times) > 1:
            say("  " + ", ".join(f"[{setting}] {seconds:.3g} s" for setting, seconds in times.items()))
        self.fastest[:] = [min(times, key=times.__getitem__)]
        return {"tokens_per_s": job.sequences * job.new_tokens / min(times.values())}


def checked_seconds(job: Job, reply: dict[str, float]) -> float:
    if reply["tokens"] != job.sequences * job.new_tokens:
        raise BenchError(f"{reply['tokens']} tokens were sampled instead of {job.sequences} x {job.new_tokens}")
    return reply["seconds"]


class TroupeSampling(Sampling):
    def settings(self) -> list[str]:
        return ["fp32" if self.bits == 32 else "bf16"]

    def seconds(self, setup: Setup, job: Job, setting: str) -> float:
        request = vars(job) | {"int8": self.bits == 8, "dtype": setup.dtype if self.bits == 8 else setting}
        return checked_seconds(job, run([PROGRAMS / "sampling_rate"], request).reply())


class TransformersSampling(Sampling):
    def settings(self) -> list[str]:
        return ["fp32", "bf16"] if HAS_BF16 else ["fp32"]

    def seconds(self, setup: Setup, job: Job, setting: str) -> float:
        request = vars(job) | {"precision": setting}
        return checked_seconds(job, worker("sample_transformers", request, variables=KEEP_FREED_MEMORY).reply())


class CTranslate2Sampling(Sampling):
    """Its one 16-bit type on a CPU is int16, which needs MKL."""

    def settings(self) -> list[str]:
        with_mkl = ["CT2_USE_MKL=1", "CT2_USE_MKL=1 CT2_USE_EXPERIMENTAL_PACKED_GEMM=1"]
        return with_mkl if self.bits == 16 else ["CT2_USE_MKL=0", *with_mkl]

    def seconds(self, setup: Setup, job: Job, setting: str) -> float:
        path = INPUTS / f"{setup.model('smollm2').name}-ctranslate2"
        converted = made_once(path, "convert_ctranslate2", {"model": job.model}, "samplers")
        variables = dict(assignment.split("=") for assignment in setting.split())
        request = vars(job) | {"converted": str(converted), "type": {32: "float32", 16: "int16", 8: "int8"}[self.bits]}
        return checked_seconds(job, worker("sample_ctranslate2", request, "samplers", variables).reply())


class LlamaCppSampling(Sampling):
    """As in llama.cpp's own benchmark, this engine skips the softmax and the sampling."""

    def settings(self) -> list[str]:
        kinds = {32: ["F32"], 16: ["F16", "BF16"], 8: ["Q8_0"]}[self.bits]
        return [f"{kind} {flags}" for kind in kinds for flags in ("flash", "plain", "flash unified", "plain unified")]

    def seconds(self, setup: Setup, job: Job, setting: str) -> float:
        kind, *flags = setting.split()
        path = INPUTS / f"{setup.model('smollm2').name}-{kind}.gguf"
        converted = made_once(path, "convert_gguf", {"model": job.model, "type": kind}, "samplers")
        request = vars(job) | {"converted": str(converted), "bits": self.bits, "flags": flags}
        return checked_seconds(job, worker("sample_llama_cpp", request, "samplers").reply())
