"""The rows of the table. Unless a row says otherwise: SmolLM2-135M-Instruct, GSM8K's prompts, GRPO, staleness 0."""

from collections.abc import Callable
from dataclasses import replace

from harness.layers import long_delta, more_experts
from harness.preferences import dpo
from harness.quickstart import Quickstart
from harness.sampling import CTranslate2Sampling, LlamaCppSampling, Sampling, TransformersSampling, TroupeSampling
from harness.saving import checkpoint, long_run
from harness.serving import tinker
from harness.setup import PROGRAMS, Setup
from harness.sft import sft, sft_trl_settings
from harness.training import MatrixRate, PythonTraining, Step, TrlMemory, TrlTraining, TroupeTraining
from harness.trial import Figure, Row, Trial

FIXED = Step()
NATURAL = Step(new_tokens=256, ignore_eos=False)


def versus(label: str, key: str, trial: Trial, baseline_name: str, baseline: Trial) -> Row:
    return Row(label, Figure(trial, key), baseline_name, Figure(baseline, key))


def trl(setup: Setup, workload: Step) -> Trial:
    return TrlTraining(workload, setup.trl_micro_batch, setup.trl_cache)


def against_trl(setup: Setup, workload: Step) -> list[Row]:
    ours, theirs = TroupeTraining(workload), trl(setup, workload)
    rows = [
        versus("Trained tokens/s", "tokens_per_s", ours, "TRL", theirs),
        versus("Seconds a step", "step_s", ours, "TRL", theirs),
    ]
    if setup.dtype != "fp32":
        exact = TroupeTraining(workload, ("run.dtype=fp32",))
        rows.append(versus("Trained tokens/s", "tokens_per_s", ours, "fp32", exact))
    return rows


def memory(setup: Setup, trial: Trial) -> Row:
    return versus("Peak memory, GB", "peak_gb", trial, "TRL", TrlMemory(FIXED, setup.trl_micro_batch, setup.trl_cache))


def arithmetic_rate(trial: Trial) -> Row:
    return versus("The step's arithmetic, GFLOP/s", "gflops", trial, "Best matrix rate", MatrixRate())


def asynchronous(synchronous: TroupeTraining) -> Row:
    overlapped = replace(synchronous, staleness=2)
    label = "Trained tokens/s over the whole run at staleness 2"
    return versus(label, "whole_run_tokens_per_s", overlapped, "Staleness 0", synchronous)


def alone(trial: Trial) -> list[Row]:
    measures = {"Trained tokens/s": "tokens_per_s", "Seconds a step": "step_s", "Peak memory, GB": "peak_gb"}
    return [Row(label, Figure(trial, key)) for label, key in measures.items()]


def step(setup: Setup) -> list[Row]:
    """4 prompts x 8 samples x exactly 128 tokens, beside TRL's GRPOTrainer."""
    ours = TroupeTraining(FIXED)
    sync = Row("Weight sync, % of a step", Figure(ours, "weight_sync_percent"))
    gap = Row("Mean log-probability gap", Figure(ours, "first_logprob_gap"))
    return [*against_trl(setup, FIXED), memory(setup, ours), arithmetic_rate(ours), sync, gap]


def distill(setup: Setup) -> list[Row]:
    """That step with reverse KL to a teacher of SmolLM2-360M's shape, beside TRL's DistillationTrainer."""
    taught = replace(FIXED, teacher="smollm2-360m-shape")
    lean = TrlMemory(taught, setup.trl_micro_batch, setup.trl_cache)
    return [*against_trl(setup, taught), versus("Peak memory, GB", "peak_gb", TroupeTraining(taught), "TRL", lean)]


def centering(setup: Setup) -> list[Row]:
    """That step with score centering, beside the same without."""
    centred = TroupeTraining(FIXED, ("algorithm.correction.center=true",))
    return [versus("Seconds a step", "step_s", centred, "Without", TroupeTraining(FIXED))]


def recompute(setup: Setup) -> list[Row]:
    """That step with activation recomputation."""
    ours = TroupeTraining(FIXED, ("policy.recompute_activations=true",))
    return [versus("Trained tokens/s", "tokens_per_s", ours, "Without", TroupeTraining(FIXED)), memory(setup, ours)]


def lora(setup: Setup) -> list[Row]:
    """That step with LoRA of rank 16 on attention and MLP, beside training every weight."""
    ours, full = TroupeTraining(FIXED, ("model.lora.rank=16",)), TroupeTraining(FIXED)
    return [
        versus("Seconds a step", "step_s", ours, "Every weight", full),
        versus("Peak memory, GB", "peak_gb", ours, "Every weight", full),
    ]


def python(setup: Setup) -> list[Row]:
    """That step from troupe.train, with its reward or PPO's loss written in Python."""
    return [
        versus(
            f"Seconds a step, {piece} in Python",
            "step_s",
            PythonTraining(FIXED, piece=piece),
            "Built in",
            TroupeTraining(FIXED),
        )
        for piece in ("reward", "loss")
    ]


def overlap(setup: Setup) -> list[Row]:
    """That step at staleness 2, the default."""
    overlapped = TroupeTraining(FIXED, staleness=2)
    return [
        asynchronous(TroupeTraining(FIXED)),
        memory(setup, overlapped),
        Row("Weight sync, % of a step", Figure(overlapped, "weight_sync_percent")),
    ]


def natural(setup: Setup) -> list[Row]:
    """The model's own lengths, up to 256 tokens, beside TRL and at staleness 2."""
    ours = TroupeTraining(NATURAL)
    size = versus("Tokens a step", "step_tokens", ours, "TRL", trl(setup, NATURAL))
    return [*against_trl(setup, NATURAL), size, asynchronous(ours)]


def log_normal(setup: Setup) -> list[Row]:
    """30 steps of log-normal lengths (median 64, sigma 0.9, cap 512) at staleness 2 and 0."""
    program = PROGRAMS / "log_normal_lengths"
    trial = TroupeTraining(Step(new_tokens=512), ("generator.engine=log_normal",), steps=30, program=program)
    return [asynchronous(trial)]


def deterministic(setup: Setup) -> list[Row]:
    """The 4 x 8 x 128 step at staleness 2 with run.deterministic, beside the same run without it."""
    usual = TroupeTraining(FIXED, staleness=2)
    repeatable = replace(usual, overrides=("run.deterministic=true",))
    return [versus("Trained tokens/s over the whole run", "whole_run_tokens_per_s", repeatable, "Without", usual)]


def sampling(sequences: int) -> Callable[[Setup], list[Row]]:
    def rows(setup: Setup) -> list[Row]:
        bits = 32 if setup.dtype == "fp32" else 16
        peers = {
            "transformers": TransformersSampling(sequences),
            "llama.cpp": LlamaCppSampling(sequences, bits),
            "CTranslate2": CTranslate2Sampling(sequences, bits),
        }
        if bits != 32:
            peers["fp32"] = TroupeSampling(sequences)
        ours = TroupeSampling(sequences, bits)
        return [versus("Sampled tokens/s", "tokens_per_s", ours, name, peer) for name, peer in peers.items()]

    rows.__doc__ = f"Sampling alone, {sequences} x 128 tokens, beside transformers, llama.cpp and CTranslate2."
    return rows


def sampling_int8(setup: Setup) -> list[Row]:
    """Sampling from 8-bit weights, beside llama.cpp's Q8_0 and CTranslate2's int8."""
    peers: dict[str, type[Sampling]] = {"llama.cpp": LlamaCppSampling, "CTranslate2": CTranslate2Sampling}
    return [
        versus(f"Sampled tokens/s, {count} x 128", "tokens_per_s", TroupeSampling(count, 8), name, peer(count, 8))
        for count in (8, 1)
        for name, peer in peers.items()
    ]


def int8(setup: Setup) -> list[Row]:
    """The int8 sampler: its speed beside fp32, its log-probability gap, and the quickstart with it."""
    overrides = ("generator.quantization=int8",)
    gap = Figure(TroupeTraining(Step(prompts=1), overrides, steps=1), "first_logprob_gap")
    learning = Quickstart(0, overrides)
    return [
        *(
            versus(
                f"Sampled tokens/s, {count} x 128",
                "tokens_per_s",
                TroupeSampling(count, 8),
                "fp32",
                TroupeSampling(count),
            )
            for count in (32, 8, 1)
        ),
        Row("Mean log-probability gap", gap),
        Row("Quickstart: held-out accuracy after, %", Figure(learning, "after"), "Before", Figure(learning, "before")),
    ]


def ppo(setup: Setup) -> list[Row]:
    """The 4 x 8 x 128 step as PPO with a critic of the policy's size."""
    return alone(TroupeTraining(FIXED, ("algorithm.advantage=gae",), steps=1))


def qwen(setup: Setup) -> list[Row]:
    """The 4 x 8 x 128 step on Qwen2.5-0.5B's shape, with random weights."""
    trial = TroupeTraining(Step(model="qwen2.5-0.5b-shape"), steps=1)
    return [*alone(trial), arithmetic_rate(trial)]


def hybrid(setup: Setup) -> list[Row]:
    """2 prompts x 8 samples x exactly 64 tokens on Qwen3.5-0.8B's shape, with random weights, beside TRL."""
    return against_trl(setup, Step(model="qwen3.5-0.8b-shape", prompts=2, new_tokens=64))


def mixture(setup: Setup) -> list[Row]:
    """The 4 x 8 x 128 step on a random mixture of 130M parameters, with 4 of 32 experts a token, beside TRL."""
    return against_trl(setup, Step(model="small-mixture"))


def long_prompts(setup: Setup) -> list[Row]:
    """4 x 8 x 128 after prompts of 1,000 tokens."""
    trial = TroupeTraining(Step(prompt_tokens=1000), steps=1)
    return [*alone(trial), arithmetic_rate(trial)]


def long_responses(setup: Setup) -> list[Row]:
    """1 prompt x 8 samples x exactly 2,048 tokens."""
    trial = TroupeTraining(Step(prompts=1, new_tokens=2048), steps=1)
    return [*alone(trial), arithmetic_rate(trial)]


def scaling(setup: Setup) -> list[Row]:
    """Ten times the prompts, batch and steps, on a small model."""
    base = TroupeTraining(Step(model="small", new_tokens=16), steps=10, rows=700)
    prompts, steps = replace(base, rows=7000), replace(base, steps=100)
    batch = replace(base, step=replace(base.step, prompts=40))
    return [
        versus("Seconds from start to exit, 7,000 prompts", "process_s", prompts, "700 prompts", base),
        versus("Seconds a step, 40 prompts a step", "step_s", batch, "4 prompts a step", base),
        versus("Seconds for 100 steps", "whole_run_s", steps, "10 steps", base),
        versus("Peak memory in 100 steps, GB", "peak_gb", steps, "10 steps", base),
    ]


def quickstart(setup: Setup) -> list[Row]:
    """configs/quickstart.yaml with three seeds."""
    rows = []
    for trial in map(Quickstart, range(3)):
        label, after = f"Seed {trial.seed}: held-out accuracy after, %", Figure(trial, "after")
        rows += [
            Row(label, after, "Before", Figure(trial, "before")),
            Row(label, after, "Best constant answer", Figure(trial, "constant")),
            Row(f"Seed {trial.seed}: minutes", Figure(trial, "minutes")),
        ]
    return rows


def trl_settings(setup: Setup) -> list[Row]:
    """TRL's step with other micro-batch sizes and KV caches, to find its best on this machine."""
    chosen, size, cache = trl(setup, FIXED), setup.trl_micro_batch, setup.trl_cache
    others = [TrlTraining(FIXED, other, cache) for other in (1, 2, 4, 8, 16) if other != size]
    others.append(TrlTraining(FIXED, size, "static" if cache == "dynamic" else "dynamic"))
    return [
        versus(f"TRL's {measure}: {other.micro_batch}, {other.cache}", key, other, f"{size}, {cache}", chosen)
        for measure, key in (("tokens/s", "tokens_per_s"), ("peak GB", "peak_gb"))
        for other in others
    ]


WORKLOADS: dict[str, Callable[[Setup], list[Row]]] = {
    "step": step,
    "distill": distill,
    "centering": centering,
    "recompute": recompute,
    "lora": lora,
    "python": python,
    "overlap": overlap,
    "natural": natural,
    "log-normal": log_normal,
    "deterministic": deterministic,
    **{f"sampling-{sequences}": sampling(sequences) for sequences in (32, 8, 1)},
    "sampling-int8": sampling_int8,
    "int8": int8,
    "ppo": ppo,
    "qwen": qwen,
    "hybrid": hybrid,
    "mixture": mixture,
    "more-experts": more_experts,
    "long-delta": long_delta,
    "long-prompts": long_prompts,
    "long-responses": long_responses,
    "scaling": scaling,
    "sft": sft,
    "sft-trl-settings": sft_trl_settings,
    "dpo": dpo,
    "tinker": tinker,
    "checkpoint": checkpoint,
    "long-run": long_run,
    "quickstart": quickstart,
    "trl-settings": trl_settings,
}
