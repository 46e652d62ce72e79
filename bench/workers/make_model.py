"""Saves a model for the benchmarks: the pretrained one, or random weights in another shape with its tokenizer."""

import json
import sys

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    Qwen2Config,
    Qwen3_5TextConfig,
    Qwen3MoeConfig,
)

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARED = {"max_position_embeddings": 8192, "tie_word_embeddings": True, "bos_token_id": 1, "eos_token_id": 2}
SHAPES = {
    "small": LlamaConfig(
        **SHARED,
        vocab_size=49152,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    ),
    "smollm2-360m-shape": LlamaConfig(
        **SHARED,
        vocab_size=49152,
        hidden_size=960,
        intermediate_size=2560,
        num_hidden_layers=32,
        num_attention_heads=15,
        num_key_value_heads=5,
    ),
    "qwen2.5-0.5b-shape": Qwen2Config(
        **SHARED,
        vocab_size=151936,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
    ),
    "qwen3.5-0.8b-shape": Qwen3_5TextConfig(
        **SHARED,
        vocab_size=248320,
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=24,
        num_attention_heads=8,
        num_key_value_heads=2,
        linear_num_value_heads=16,
    ),
    "small-mixture": Qwen3MoeConfig(
        **SHARED,
        vocab_size=49152,
        hidden_size=512,
        num_hidden_layers=8,
        num_attention_heads=8,
        num_key_value_heads=2,
        moe_intermediate_size=256,
        num_experts=32,
        num_experts_per_tok=4,
        norm_topk_prob=True,
    ),
}


def main() -> None:
    request = json.load(sys.stdin)
    torch.manual_seed(0)
    if request["name"] == "smollm2":
        model = AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32)
    else:
        model = AutoModelForCausalLM.from_config(SHAPES[request["name"]], dtype=torch.float32)
    model.save_pretrained(request["output"])
    AutoTokenizer.from_pretrained(PRETRAINED).save_pretrained(request["output"])


if __name__ == "__main__":
    main()
