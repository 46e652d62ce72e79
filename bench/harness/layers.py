"""How the cost of a forward and backward pass grows with the number of experts, and with a delta layer's tokens."""

from dataclasses import dataclass

from harness.process import run
from harness.setup import PROGRAMS, Setup
from harness.trial import Figure, Figures, Row, Trial


def time_pass(config: dict[str, object], sequences: int, tokens: int) -> Figures:
    """The vocabulary is small, so that the layers take nearly all the time."""
    config = config | {"vocab_size": 512, "max_position_embeddings": 32768}
    request = {"config": config, "sequences": sequences, "tokens": tokens, "rounds": 3}
    return dict(run([PROGRAMS / "pass_rate"], request).reply())


@dataclass(frozen=True)
class MixturePass(Trial):
    experts: int

    def run(self, setup: Setup) -> Figures:
        config = {
            "model_type": "qwen3_moe",
            "hidden_size": 512,
            "num_hidden_layers": 4,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "moe_intermediate_size": 256,
            "num_experts": self.experts,
            "num_experts_per_tok": 4,
        }
        return time_pass(config, sequences=16, tokens=setup.length(128))


@dataclass(frozen=True)
class DeltaPass(Trial):
    tokens: int

    def run(self, setup: Setup) -> Figures:
        config = {
            "model_type": "qwen3_5_text",
            "hidden_size": 1024,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 8,
            "linear_num_value_heads": 16,
        }
        return time_pass(config, sequences=1, tokens=setup.length(self.tokens))


def more_experts(_: Setup) -> list[Row]:
    """2,048 tokens forward and backward, with 64 experts a layer and with 16, of which a token takes 4."""
    many, few = (Figure(MixturePass(experts), "seconds") for experts in (64, 16))
    return [Row("Seconds in fp32, 64 experts", many, "16", few)]


def long_delta(_: Setup) -> list[Row]:
    """One sequence forward and backward through a delta layer of Qwen3.5-0.8B's shape, at 1,000 to 16,000 tokens."""
    return [
        Row(
            f"{label} in fp32, {4 * short:,} tokens",
            Figure(DeltaPass(4 * short), key),
            f"{short:,}",
            Figure(DeltaPass(short), key),
        )
        for label, key in (("Seconds", "seconds"), ("Added memory, GB", "gb"))
        for short in (1000, 4000)
    ]
