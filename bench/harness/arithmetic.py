"""The FLOPs that a GRPO step cannot avoid, for a Llama or Qwen2 model."""

from collections.abc import Mapping
from typing import Any


def group_flops(config: Mapping[str, Any], prompt: int, responses: list[int]) -> float:
    """Counts the prompt once. Sampling is one forward pass, and training costs three."""
    width, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
    head_size = config.get("head_dim") or width // heads
    layer_weights = width * (2 * (heads + config["num_key_value_heads"]) * head_size + 3 * config["intermediate_size"])

    # A response's last token is never fed to the model, and its first is predicted by the prompt's last position.
    fed = [length - 1 for length in responses]
    attended = prompt * (prompt + 1) / 2 + sum(count * prompt + count * (count + 1) / 2 for count in fed)
    multiply_adds = (
        layers * layer_weights * (prompt + sum(fed))
        + layers * 2 * heads * head_size * attended
        + width * config["vocab_size"] * (1 + sum(fed))
    )
    return float(4 * 2 * multiply_adds)
