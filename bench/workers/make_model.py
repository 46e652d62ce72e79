"""Saves a model for the benchmarks: the pretrained one, or random weights in another shape with its tokenizer."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, Qwen2Config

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
    "qwen2.5-0.5b-shape": Qwen2Config(
        **SHARED,
        vocab_size=151936,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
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
