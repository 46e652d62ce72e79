"""Converts a Llama model to a GGUF file, without a tokenizer: llama.cpp's benchmark reads no text."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
from safetensors.numpy import load_file


def with_adjacent_rotary_pairs(weight: Any, head_size: int) -> Any:
    """transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    return weight.reshape(-1, 2, head_size // 2, weight.shape[1]).transpose(0, 2, 1, 3).reshape(weight.shape)


def main() -> None:
    request = json.load(sys.stdin)
    folder = Path(request["model"])
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(request["output"], "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        rotated = "q_proj" in name or "k_proj" in name
        stored = with_adjacent_rotary_pairs(weight, config["head_dim"]) if rotated else weight
        kind = gguf.GGMLQuantizationType[request["type"] if weight.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(stored, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
