"""A real Llama whose next token depends only on the last one, by a table. It needs nothing but the standard library."""

import array
import json
import math
import struct

END = "<|end|>"
# Like Qwen3's, it prints tools, writes calls as JSON in tags, and drops the reasoning before the last question.
TEMPLATE = (
    "{% set last = namespace(question=0) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}{% endfor %}"
    "{% if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}"
    "{% if m.role != 'assistant' or messages[loop.index0 - 1].role != 'tool' %}<|{{ m.role }}|>{% endif %}"
    "{% if m.reasoning_content and loop.index0 > last.question %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "{% if m.role != 'tool' %}<|end|>{% endif %}"
    "{% endfor %}"
    # A reply follows a tool's result directly, so that the table can depend on that result.
    "{% if add_generation_prompt and messages[-1].role != 'tool' %}<|assistant|>{% endif %}"
)
CONTROLS = [END, "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<tool_call>", "</tool_call>"]
WIDTH = 32


def chain(*tokens):
    """The table in which each of `tokens` is followed by the next."""
    return {token: {following: 1.0} for token, following in zip(tokens, tokens[1:], strict=False)}  # noqa: RUF007


def byte_alphabet():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]


def write_tensors(path, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        packed = array.array("f", values or [0.0] * math.prod(shape)).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def save(folder, table, template=TEMPLATE, controls=CONTROLS, context=4096):
    """`table` gives each token's successors with their chances, and under None those of any other token.

    Every text in it becomes one token, and an integer is a byte. The first of `controls` ends a turn.
    """
    named = dict.fromkeys([*controls, *table, *(token for row in table.values() for token in row)])
    words = [token for token in named if isinstance(token, str)]
    ids = {byte: byte for byte in range(256)} | {word: 256 + index for index, word in enumerate(words)}
    table = {None: {controls[0]: 1.0}} | table
    states = {token: index for index, token in enumerate(table)}
    embedding, head = [0.0] * (len(ids) * WIDTH), [0.0] * (len(ids) * WIDTH)
    for token, number in ids.items():
        embedding[number * WIDTH + states.get(token, 0)] = 100.0
    for token, row in table.items():
        for following, chance in row.items():
            head[ids[following] * WIDTH + states[token]] = (30.0 + math.log(chance)) / math.sqrt(WIDTH)
    tensors = {
        "model.embed_tokens.weight": ([len(ids), WIDTH], embedding),
        "lm_head.weight": ([len(ids), WIDTH], head),
    }
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}.weight"] = ([WIDTH], [1.0] * WIDTH)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj.weight"] = ([WIDTH, WIDTH], None)

    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": len(ids),
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "max_position_embeddings": context,
            "tie_word_embeddings": False,
            "eos_token_id": 256,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": ids[word], "content": word, "special": word in controls} | flags for word in words],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": {text: byte for byte, text in enumerate(byte_alphabet())}, "merges": []},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": controls[0],
            "bos_token": controls[0],
            "chat_template": template,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    write_tensors(folder / "model.safetensors", tensors)
    return folder
