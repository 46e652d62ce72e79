"""Times Troupe's engines beside a transformers loop on one device, in bf16, with random weights."""

import argparse
import json
import statistics
import subprocess
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

# Qwen2.5-1.5B's shape.
SHAPE = {
    "vocab_size": 151936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
SMOKE_SHAPE = {**SHAPE, "vocab_size": 512, "hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 2}

Round = dict[str, float]


def time_transformers(job: dict[str, Any]) -> Round:
    """One round, after a short one that warms up: a round takes most of a minute on a GPU."""

    def make_model(dtype: torch.dtype) -> Any:
        config = Qwen2Config.from_dict(job["config"])
        with torch.device(job["device"]):
            return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="sdpa")

    sampler, trained = make_model(torch.bfloat16).eval(), make_model(torch.float32)
    sampler.generation_config.eos_token_id = None
    optimizer = torch.optim.AdamW(trained.parameters(), lr=1e-6, weight_decay=0, fused=True)
    prompts = torch.tensor(job["prompts"], device=job["device"]).repeat_interleave(job["samples"], 0)

    def step(new_tokens: int) -> Round:
        start = time.perf_counter()
        sampler.load_state_dict(trained.state_dict())
        mask = torch.ones_like(prompts)
        sequences = sampler.generate(prompts, attention_mask=mask, do_sample=True, top_k=0, max_new_tokens=new_tokens)
        sequences.cpu()
        sampled = time.perf_counter()
        for group in sequences.split(job["samples"]):
            with torch.autocast(job["device"], torch.bfloat16):
                logits = trained(group[:, :-1], logits_to_keep=new_tokens, use_cache=False).logits
            logprobs = logits.float().log_softmax(-1).gather(-1, group[:, -new_tokens:, None])
            (logprobs - logprobs.detach()).exp().sum().neg().backward()
        norm = torch.nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        norm.cpu()
        return {"sampling": sampled - start, "training": time.perf_counter() - sampled}

    step(4)
    return step(job["new_tokens"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bench/engine_rate", help="default: %(default)s")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--smoke", action="store_true", help="a tiny model and short responses")
    arguments = parser.parse_args()

    shape, groups, prompt, response = (SMOKE_SHAPE, 4, 8, 24) if arguments.smoke else (SHAPE, 32, 256, 768)
    samples = 8
    torch.manual_seed(0)
    job = {
        "config": {**shape, "model_type": "qwen2"},
        "device": arguments.device,
        "prompts": torch.randint(shape["vocab_size"], (groups, prompt)).tolist(),
        "samples": samples,
        "new_tokens": response,
        "rounds": 3,
    }
    output = subprocess.run([arguments.program], input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    measured = json.loads(output.stdout)
    troupe = {key: statistics.median(each[key] for each in measured["rounds"]) for key in measured["rounds"][0]}

    def print_row(program: str, decode: str, times: Round) -> float:
        whole = times["sampling"] + times["training"]
        rate = groups * samples * response / times["training"]
        print(f"| {program} | {decode} | {times['sampling']:.2f} | {rate:,.0f} | {whole:.2f} |")
        return whole

    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU"
    print(f"{name}: {groups} prompts of {prompt} tokens, each with {samples} responses of {response}.")
    gap, peak_gb = troupe["logprob_gap"], measured["peak_bytes"] / 1e9
    print(f"Troupe's log-probability gap is {gap:.4f}, and its peak {peak_gb:.1f} GB.")
    print("\n| | Last decode steps, ms | Sampling, s | Training, response tokens/s | Whole step, s |")
    print("| --- | --- | --- | --- | --- |")
    own = print_row("Troupe", f"{1e3 * troupe['decode']:.2f}", troupe)
    peer = print_row("transformers", "", time_transformers(job))
    print(f"\nA whole step is {peer / own:.1f} times as fast as with transformers.")
    if not gap < 0.05:
        raise SystemExit("The sampler and the trainer disagree by more than bf16's rounding explains.")


if __name__ == "__main__":
    main()
