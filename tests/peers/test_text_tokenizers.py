"""Token ids against `tokenizers`, with the added tokens that transformers gathers from the other files."""

import json
import os
import random
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from text_support import token_ids, write_folder

# Llama 3's pattern. Qwen2's differs only in taking digits one at a time.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = [
    *["the", " the", "The", " answer", " is", "'s", "'LL", "'ſ", "don't", "a", "aaaa", "_", "-", "--", ".", "?!"],
    *["0", "7", " 42", "12345", "3.14", "٣٤", "²", "½", "Ⅷ"],
    *[" ", " ", "  ", "    ", "\t", "\n", "\n\n", "\r\n", "\x0b", "\x1c", "\x85", "\xa0", "\u180e", "\u2028", "\u3000"],
    *["é", "e\u0301", "\u0323\u0307", "\u0307\u0323", "Å", "ﬁ", "한글", "\u1112\u1161\u11ab", "\u11a7", "क़", "İ", "ß"],
    *["你好", "日本語", "привет", "مرحبا", "😀", "👩\u200d👩\u200d👧", "🇫🇷", "\ufe0f", "\ufeff", "\x00", "Ġ"],
    *["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|im_", "<s>", "</s>", "<think>", "<l>", "<r>", "word", "<é>"],
]


def random_texts(count, seed):
    rng = random.Random(seed)

    def fragment():
        if rng.random() < 0.9:
            return rng.choice(FRAGMENTS)
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3000, 0x20000]))
        return "?" if unicodedata.category(chr(code)) in ("Cs", "Cn") else chr(code)

    return ["".join(fragment() for _ in range(rng.randrange(30))) for _ in range(count)]


def gsm8k():
    """Every question and answer in the JSON Lines file that TROUPE_GSM8K names, and in the files beside it."""
    files = sorted(Path(os.environ["TROUPE_GSM8K"]).parent.glob("*.jsonl")) if "TROUPE_GSM8K" in os.environ else []
    return [text for file in files for line in file.read_bytes().splitlines() for text in json.loads(line).values()]


def assert_same_ids(folder, texts):
    expected = PreTrainedTokenizerFast.from_pretrained(folder)(texts)["input_ids"]
    found = token_ids(folder, [{"text": text} for text in texts])
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        assert ours == theirs, ascii(text[:200])


def byte_level(**options):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False, **options})


def after(stage):
    return pre_tokenizers.Sequence([stage, byte_level(use_regex=False)])


def trained(pre_tokenizer=None, normalizer=None, **model_options):
    """Trains a tokenizer whose merges cross word boundaries, so that a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE(**model_options))
    tokenizer.pre_tokenizer = byte_level(use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1200, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(random_texts(400, seed=0), trainer)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer or byte_level()
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_real_tokenizers(name):
    try:
        folder = snapshot_download(name, allow_patterns=["*.json", "*.jinja"], ignore_patterns="*/*")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    texts = [*random_texts(2000, seed=1), *(run * 50_001 for run in "a \n1"), *gsm8k()]
    expected = Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch(texts)
    assert token_ids(folder, [{"text": text} for text in texts]) == [encoding.ids for encoding in expected]

    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    if reference.chat_template:
        chats = [[{"role": "user", "content": text}] for text in random_texts(50, seed=2)]
        expected = reference.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
        assert token_ids(folder, [{"messages": chat} for chat in chats]) == expected


def test_llama3_style(tmp_path):
    tokenizer = trained(after(pre_tokenizers.Split(Regex(WORDS), "isolated")), ignore_merges=True)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    description = json.loads(tokenizer.to_str())
    del description["model"]["merges"][300:]  # Leaves words that only ignore_merges can reach.
    write_folder(tmp_path, description, bos_token="<s>", chat_template="{{ bos_token }}{{ messages[0].content }}")
    assert_same_ids(tmp_path, random_texts(1000, seed=3) + gsm8k())

    [chat] = token_ids(tmp_path, [{"messages": [{"role": "user", "content": "the answer"}]}])
    assert [chat] == token_ids(tmp_path, [{"text": "the answer"}])
    assert chat.count(tokenizer.token_to_id("<s>")) == 1


def sentence_pieces(split_words=True, byte_fallback=True):
    """A vocabulary laid out as Llama 2's and Mistral's are."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(split=split_words)
    trainer = trainers.BpeTrainer(vocab_size=700, limit_alphabet=90, show_progress=False)
    learner.train_from_iterator(random_texts(400, seed=0) + gsm8k()[:500], trainer)
    learnt = json.loads(learner.to_str())["model"]
    special = ["<unk>", "<s>", "</s>"]
    pieces = dict.fromkeys([*special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁▁", *learnt["vocab"]])
    merges = [*map(tuple, learnt["merges"]), ("▁", "▁")]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


@pytest.mark.parametrize("options", [{}, {"split_words": False}, {"byte_fallback": False}])
def test_llama2_style(tmp_path, options):
    tokenizer = sentence_pieces(**options)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_tokens([AddedToken("word", normalized=True)])
    texts = [*random_texts(1000, seed=11), "▁ ▁a", *([] if options else gsm8k())]
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), texts)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["first", "always", "never"])
def test_mistral_style(tmp_path, scheme, split):
    tokenizer = sentence_pieces(split_words=not split)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.add_tokens([AddedToken("word", normalized=True)])
    texts = [*random_texts(500, seed=12), "▁ ▁a", *(gsm8k() if scheme == "first" and not split else [])]
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), texts)


def test_gemma_style(tmp_path):
    tokenizer = sentence_pieces(split_words=False)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_tokens([AddedToken(spaces, normalized=False) for spaces in ("\n", "\n\n", "▁▁", "\t")])
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), [*random_texts(500, seed=14), "▁ ▁a"])


# GLM-4's pattern is Llama 3's. Qwen3 normalizes, and Mistral's Tekken tells cases apart.
@pytest.mark.parametrize(("pattern", "normalizer"), [(WORDS.replace("{1,3}", ""), normalizers.NFC()), (TEKKEN, None)])
def test_qwen3_and_tekken_styles(tmp_path, pattern, normalizer):
    tokenizer = trained(after(pre_tokenizers.Split(Regex(pattern), "isolated")), normalizer)
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), random_texts(1000, seed=13) + gsm8k())


@pytest.mark.parametrize("tokenizer_class", ["GPT2Tokenizer", "LlamaTokenizerFast", "ChatGLM4Tokenizer"])
def test_the_stages_are_those_of_the_file_whatever_the_class(tmp_path, tokenizer_class):
    tokenizer = trained(after(pre_tokenizers.Digits(individual_digits=True)), normalizers.NFKC())
    tokenizer.add_special_tokens(["<|im_start|>", "<|endoftext|>"])
    description = json.loads(tokenizer.to_str())
    description["model"]["merges"] = [" ".join(pair) for pair in description["model"]["merges"]]
    only_in_config = [
        {"content": "<|im_start|>", "special": True},
        {"content": "<|im_end|>", "special": True, "rstrip": True},
        {"content": "<think>", "special": False, "normalized": False},
    ]
    write_folder(
        tmp_path,
        description,
        tokenizer_class=tokenizer_class,
        add_bos_token=True,
        added_tokens_decoder={str(1200 + index): token for index, token in enumerate(only_in_config)},
        bos_token={"__type": "AddedToken", "content": "<s>", "lstrip": True},
        eos_token="<|im_end|>",
        additional_special_tokens=["<r>"],
    )
    assert_same_ids(tmp_path, random_texts(300, seed=4))


def test_tokens_declared_in_older_files(tmp_path):
    write_folder(tmp_path, json.loads(trained().to_str()), eos_token="<s>")
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<think>": 1201, "<l>": 1200}))
    special = {"eos_token": {"content": "</s>", "rstrip": True}, "additional_special_tokens": ["<r>"]}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(special))
    assert_same_ids(tmp_path, random_texts(300, seed=5))


def test_added_token_flags(tmp_path):
    tokenizer = trained(byte_level(add_prefix_space=True), normalizers.NFD())
    tokenizer.add_tokens(
        [
            AddedToken("<l>", lstrip=True),
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True),
            AddedToken("<é>", normalized=True),
            AddedToken("<|im_", normalized=False),
            AddedToken("<|im_end|>", special=True, lstrip=True, rstrip=True),
            AddedToken("the"),
            AddedToken("    ", normalized=False),
        ]
    )
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), random_texts(2000, seed=6))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviors(tmp_path, behavior, invert):
    stages = [pre_tokenizers.Split(pattern, behavior, invert) for pattern in (Regex(r"\s|\p{L}{2}"), ".")]
    tokenizer = trained(after(pre_tokenizers.Sequence(stages[: 1 if behavior == "removed" else 2])))
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), random_texts(200, seed=7))


@pytest.mark.parametrize("individual", [False, True])
def test_digits(tmp_path, individual):
    tokenizer = trained(after(pre_tokenizers.Digits(individual_digits=individual)))
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), random_texts(300, seed=8))


@pytest.mark.parametrize("forms", [["NFC"], ["NFD"], ["NFKC"], ["NFKD", "NFC"]])
def test_normal_forms_of_every_character(tmp_path, forms):
    tokenizer = trained(normalizer=normalizers.Sequence([getattr(normalizers, form)() for form in forms]))
    characters = [
        chr(code) for code in range(0x80, 0x20000) if not 0x3400 <= code < 0xA000 and not 0xAD00 <= code < 0xF900
    ]
    texts = ["".join(f"a\u0345{c}\u0334" for c in characters[at : at + 20]) for at in range(0, len(characters), 20)]
    texts += [unicodedata.normalize("NFD", c) for c in characters if unicodedata.decomposition(c)]
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), texts + random_texts(300, seed=9))


@pytest.mark.parametrize("options", [{}, {"unk_token": "?"}, {"unk_token": "?", "fuse_unk": True}])
def test_bytes_missing_from_the_vocabulary(tmp_path, options):
    vocabulary = {symbol: index for index, symbol in enumerate([*"0123456789aĠ?", "aa"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("a", "a")], **options))
    tokenizer.pre_tokenizer = byte_level()
    assert_same_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), random_texts(300, seed=10))
