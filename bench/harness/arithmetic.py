"""The FLOPs that a GRPO step cannot avoid, for a Llama or Qwen model."""

from collections.abc import Mapping
from typing import Any


def delta_multiply_adds(config: Mapping[str, Any]) -> int:
    """A delta layer's for one token: its projections, and two reads and a write of each head's state."""
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
    return int(config["hidden_size"] * (2 * keys + 3 * values) + 3 * values * config["linear_key_head_dim"])


def group_flops(config: Mapping[str, Any], prompt: int, responses: list[int]) -> float:
    """Counts the prompt once. Sampling is one forward pass, and training costs three."""
    width, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
    head_size = config.get("head_dim") or width // heads
    delta_layers = config.get("layer_types", []).count("linear_attention")
    routed = config.get("num_experts_per_tok", 0) * config.get("moe_intermediate_size", 0)
    # A hybrid's queries have gates.
    attention = width * ((3 if delta_layers else 2) * heads + 2 * config["num_key_value_heads"]) * head_size
    per_token = layers * 3 * width * (routed or config["intermediate_size"]) + (layers - delta_layers) * attention
    if delta_layers:
        per_token += delta_layers * delta_multiply_adds(config)

    # A response's last token is never fed to the model, and its first is predicted by the prompt's last position.
    fed = [length - 1 for length in responses]
    attended = prompt * (prompt + 1) / 2 + sum(count * prompt + count * (count + 1) / 2 for count in fed)
    multiply_adds = (
        per_token * (prompt + sum(fed))
        + (layers - delta_layers) * 2 * heads * head_size * attended
        + width * config["vocab_size"] * (1 + sum(fed))
    )
    return float(4 * 2 * multiply_adds)
