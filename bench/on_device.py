"""Times Troupe's engines beside transformers on one device, in bf16. It needs no network: the weights are random."""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

# Qwen2.5-0.5B's shape.
SHAPE = {
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
SMOKE_SHAPE = {**SHAPE, "vocab_size": 512, "hidden_size": 112, "intermediate_size": 64, "num_hidden_layers": 2}


def time_rounds(rounds: int, work: Callable[[], object]) -> list[float]:
    """Discards a warm-up round. `work` must end by synchronising with the device."""
    seconds = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def time_transformers(job: dict[str, Any]) -> dict[str, list[float]]:
    def make_model(dtype: torch.dtype) -> Any:
        config = Qwen2Config.from_dict(job["config"])
        with torch.device(job["device"]):
            return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="sdpa")

    sampler, trained = make_model(torch.bfloat16).eval(), make_model(torch.float32)
    sampler.generation_config.eos_token_id = None
    optimizer = torch.optim.AdamW(trained.parameters(), lr=1e-6, weight_decay=0, fused=True)
    prompts = torch.tensor(job["prompts"], device=job["device"]).repeat_interleave(job["samples"], 0)
    new_tokens = job["new_tokens"]

    def sample() -> Any:
        mask = torch.ones_like(prompts)
        return sampler.generate(prompts, attention_mask=mask, do_sample=True, top_k=0, max_new_tokens=new_tokens).cpu()

    sequences = sample().to(job["device"])

    def train() -> float:
        for group in sequences.split(job["samples"]):
            with torch.autocast(job["device"], torch.bfloat16):
                logits = trained(group[:, :-1], logits_to_keep=new_tokens, use_cache=False).logits
            logprobs = logits.float().log_softmax(-1).gather(-1, group[:, -new_tokens:, None])
            (logprobs - logprobs.detach()).exp().sum().neg().backward()
        norm = torch.nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(norm)

    return {"sampling": time_rounds(job["rounds"], sample), "training": time_rounds(job["rounds"], train)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bench/engine_rate", help="default: %(default)s")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--smoke", action="store_true", help="a tiny model and short responses")
    arguments = parser.parse_args()

    shape, tokens = (SMOKE_SHAPE, 8) if arguments.smoke else (SHAPE, 256)
    groups, samples = 8, 8
    torch.manual_seed(0)
    job = {
        "config": {**shape, "model_type": "qwen2"},
        "device": arguments.device,
        "prompts": torch.randint(shape["vocab_size"], (groups, tokens)).tolist(),
        "samples": samples,
        "new_tokens": tokens,
        "rounds": 3,
    }
    output = subprocess.run([arguments.program], input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    results = {"Troupe": json.loads(output.stdout), "transformers": time_transformers(job)}

    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU"
    print(f"{name}: {groups} prompts of {tokens} tokens, each with {samples} responses of {tokens}.")
    print("Response tokens a second: median (least to most).\n\n| | Sampling | Training |\n| --- | --- | --- |")
    for program, phases in results.items():
        rates = [[groups * samples * tokens / seconds for seconds in phases[key]] for key in ("sampling", "training")]
        cells = [f"{statistics.median(rate):.0f} ({min(rate):.0f} to {max(rate):.0f})" for rate in rates]
        print(f"| {program} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
