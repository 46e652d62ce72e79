"""Tiny random models, saved by transformers, in which every weight matters and no size suits a SIMD tile."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoModelForCausalLM,
    Gemma3TextConfig,
    Glm4Config,
    GlmConfig,
    GPT2Config,
    GraniteConfig,
    GraniteMoeHybridConfig,
    LlamaConfig,
    Ministral3Config,
    MinistralConfig,
    MistralConfig,
    Olmo2Config,
    Olmo3Config,
    Phi3Config,
    PreTrainedTokenizerFast,
    Qwen2Config,
    Qwen3_5MoeTextConfig,
    Qwen3_5TextConfig,
    Qwen3Config,
    Qwen3MoeConfig,
    SmolLM3Config,
)

PROMPTS = [
    "a",
    "The troupe came to town.",
    "Five actors share one stage, and each of them waits for its cue before it speaks a line of the play.",
    "What comes after seven?",
]
VOCABULARY = 331  # A little more than the tokenizer has, as in real models.
STOP_IDS = [0, 41, 97, 150, 203, 260]  # Several, so that responses end at different lengths.
CHAT_TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)

COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
ROTARY = COMMON | {"num_hidden_layers": 2, "max_position_embeddings": 256, "intermediate_size": 83}
GROUPED = ROTARY | {"hidden_size": 44, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 20}
# With this RoPE base and original context, some frequencies are kept, some scaled and some blended.
STRETCHED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
YARN = STRETCHED | {"rope_type": "yarn"}
LLAMA3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
HYBRID = GROUPED | {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 18,
    "rope_parameters": {"rope_type": "default", "rope_theta": 700.0, "partial_rotary_factor": 0.4},
}
EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
}  # transformers needs a multiple of 4.
MINISTRAL3_ROPE = YARN | {"original_max_position_embeddings": 8, "factor": 32.0, "llama_4_scaling_beta": 0.3}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 400.0,
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0, 1.3, 2.0, 2.2, 3.0],
    "long_factor": [9.0] * 5,
}
CONFIGS = {
    "llama-tied": lambda: LlamaConfig(
        **ROTARY, hidden_size=60, num_attention_heads=6, num_key_value_heads=2, tie_word_embeddings=True
    ),
    "llama-biased": lambda: LlamaConfig(
        **ROTARY,
        hidden_size=42,
        num_attention_heads=3,
        head_dim=24,
        attention_bias=True,
        mlp_bias=True,
        rms_norm_eps=1e-2,
        rope_parameters={"rope_type": "default", "rope_theta": 300.0},
        tie_word_embeddings=False,
    ),
    "qwen2": lambda: Qwen2Config(
        **ROTARY,
        hidden_size=70,
        num_attention_heads=5,
        num_key_value_heads=1,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=False,
    ),
    "gpt2": lambda: GPT2Config(
        **COMMON, n_embd=51, n_head=3, n_layer=3, n_inner=77, n_positions=256, layer_norm_epsilon=1e-2
    ),
    "qwen3": lambda: Qwen3Config(
        **GROUPED,
        rope_parameters=YARN,
        use_sliding_window=True,
        sliding_window=19,
        max_window_layers=1,
        tie_word_embeddings=True,
    ),
    "glm4": lambda: Glm4Config(**GROUPED, pad_token_id=None),
    "mistral": lambda: MistralConfig(**GROUPED, sliding_window=7),
    "gemma3": lambda: Gemma3TextConfig(
        **GROUPED,
        pad_token_id=None,
        query_pre_attn_scalar=13,
        sliding_window=9,
        layer_types=["sliding_attention", "full_attention"],
        rope_parameters={
            "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
            "full_attention": {"rope_type": "linear", "rope_theta": 900.0, "factor": 8.0},
        },
    ),
    "qwen3.5-moe": lambda: Qwen3_5MoeTextConfig(
        **HYBRID, **EXPERTS, shared_expert_intermediate_size=27, layer_types=["linear_attention", "full_attention"]
    ),
}
SMALL_DENSE = ["smollm3", "olmo2", "olmo3", "phi3", "granite", "granite4", "ministral3"]
# These differ little from one of the above, and so need fewer tests.
VARIANTS = {
    "smollm3": lambda: SmolLM3Config(
        **GROUPED | {"num_hidden_layers": 3},
        pad_token_id=None,
        no_rope_layer_interval=2,
        use_sliding_window=True,
        sliding_window=7,
    ),
    "olmo2": lambda: Olmo2Config(**GROUPED, pad_token_id=None, attention_bias=True),
    "olmo3": lambda: Olmo3Config(
        **GROUPED,
        pad_token_id=None,
        sliding_window=9,
        layer_types=["sliding_attention", "full_attention"],
        rope_parameters={"sliding_attention": {"rope_type": "default", "rope_theta": 70.0}, "full_attention": YARN},
    ),
    "phi3": lambda: Phi3Config(
        **ROTARY | {"max_position_embeddings": 1024},
        hidden_size=80,
        num_attention_heads=4,
        num_key_value_heads=2,
        pad_token_id=None,
        sliding_window=21,
        original_max_position_embeddings=256,
        rope_parameters=LONGROPE,
    ),
    "granite": lambda: GraniteConfig(
        **GROUPED,
        attention_multiplier=0.15,
        embedding_multiplier=5.0,
        residual_multiplier=0.4,
        logits_scaling=1.7,
        tie_word_embeddings=True,
    ),
    "granite4": lambda: GraniteMoeHybridConfig(
        **GROUPED,
        layer_types=["full_attention"] * GROUPED["num_hidden_layers"],
        num_local_experts=0,
        shared_intermediate_size=52,
        position_embedding_type="rope",
        mamba_n_heads=2,
        attention_multiplier=0.15,
        residual_multiplier=0.4,
    ),
    "ministral3": lambda: Ministral3Config(**GROUPED, pad_token_id=None, rope_parameters=MINISTRAL3_ROPE),
    "llama3": lambda: LlamaConfig(**GROUPED, rope_parameters=LLAMA3),
    "linear": lambda: LlamaConfig(
        **GROUPED, rope_parameters={"rope_type": "linear", "rope_theta": 90.0, "factor": 3.0}
    ),
    "yarn-tuned": lambda: Qwen2Config(
        **GROUPED,
        rope_parameters=YARN | {"beta_fast": 6.0, "beta_slow": 2.0, "truncate": False, "attention_factor": 0.9},
        use_sliding_window=True,
        sliding_window=16,
        layer_types=["sliding_attention", "full_attention"],
    ),
    "glm4-yarn": lambda: Glm4Config(
        **GROUPED, pad_token_id=None, rope_parameters=YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}
    ),
    "qwen3-biased": lambda: Qwen3Config(**GROUPED, attention_bias=True),
    "gemma3-defaults": lambda: Gemma3TextConfig(
        **GROUPED | {"num_hidden_layers": 7}, pad_token_id=None, sliding_window=6, attention_bias=True
    ),
    "qwen3.5": lambda: Qwen3_5TextConfig(
        **HYBRID | {"num_hidden_layers": 3},
        layer_types=["linear_attention", "full_attention", "linear_attention"],
        linear_conv_kernel_dim=3,
        attention_bias=True,
        tie_word_embeddings=True,
    ),
    "qwen3-moe": lambda: Qwen3MoeConfig(
        **GROUPED | {"num_hidden_layers": 3}, **EXPERTS, mlp_only_layers=[1], use_sliding_window=True, sliding_window=11
    ),
    "glm": lambda: GlmConfig(**GROUPED, pad_token_id=None, attention_bias=False),
    "mistral-unwindowed": lambda: MistralConfig(**GROUPED, sliding_window=None),
    "ministral": lambda: MinistralConfig(
        **GROUPED, sliding_window=5, layer_types=["full_attention", "sliding_attention"]
    ),
}


def random_model(config):
    """transformers starts biases at 0, norms at 1 and attention nearly uniform, which would hide mistakes in all."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("bias"):
                weight.normal_(0.0, 0.3)
            elif name.endswith("A_log"):  # Some heads then remember a whole sample, and others a token or two.
                weight.copy_(torch.linspace(-5.0, 1.0, len(weight)))
            elif "conv1d" in name:
                weight.normal_(0.0, 0.5)
            elif weight.dim() == 1:
                weight.normal_(1.0, 0.3)
            else:
                gain = 2.0 if any(part in name for part in ("q_proj", "k_proj", "c_attn")) else 1.2
                weight.normal_(0.0, gain / config.hidden_size**0.5)
    model.generation_config.eos_token_id = STOP_IDS
    return model.eval()


def byte_level_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(PROMPTS, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>", chat_template=CHAT_TEMPLATE)


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    byte_level_tokenizer().save_pretrained(folder)
    return folder


def edit_config(folder, remove=(), **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text())
    for key in remove:
        del config[key]
    path.write_text(json.dumps(config | changes))
