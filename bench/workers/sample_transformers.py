"""Times transformers' generate(), with the prompt computed once and its cache copied to every sequence."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM

from workers.timing import report_warm_time


def main() -> None:
    job = json.load(sys.stdin)
    torch.set_num_threads(job["threads"])
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[job["precision"]]
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype, attn_implementation="sdpa")
    model.generation_config.eos_token_id = None
    prompts = torch.tensor([job["prompt"]] * job["sequences"])

    def sample(new_tokens: int) -> int:
        cache = model.base_model(prompts[:1, :-1], use_cache=True).past_key_values
        cache.batch_repeat_interleave(job["sequences"])
        sequences = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            past_key_values=cache,
            do_sample=True,
            top_k=0,
            max_new_tokens=new_tokens,
        )
        return int(sequences.numel() - prompts.numel())

    with torch.inference_mode():
        report_warm_time(sample, job["new_tokens"])


if __name__ == "__main__":
    main()
