"""How TRL is told to compute in each of the precisions that the harness tries."""

from typing import Any


def trl_precision(name: str) -> dict[str, Any]:
    """`autocast` is TRL's default: fp32 weights, with products in bf16. With `bf16` the weights are bf16 too."""
    dtype = {"fp32": "float32", "autocast": "float32", "bf16": "bfloat16"}[name]
    return {"bf16": name == "autocast", "model_init_kwargs": {"dtype": dtype, "attn_implementation": "sdpa"}}
