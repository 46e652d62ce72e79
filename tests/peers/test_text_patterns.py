"""Split patterns against `tokenizers`, whose Oniguruma reads many of them differently from PCRE2."""

import itertools
import json
import random

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from text_support import token_ids, write_folder

CHARACTERS = "aabkKsSſ\u212afF12²٣Ⅷ _-!€。中あé\u0301\n\r\t\x0b\u180e]{"
LITERALS = [*"abks1 _!中。}]", r"\n", r"\v", r"\-", r"\u0061", r"\x62", r"\x{4e2d}", r"\{", "."]
SETS = [
    *(f"\\{letter}" for letter in "dDsSwWhH"),
    *(
        rf"\p{{{name}}}"
        for name in ["L", "Lu", "N", "^N", "Han", "Latin", "Punct", "Alnum", "Upper", "Letter", "Graph"]
    ),
    r"\P{L}",
]
ITEMS = [*SETS, *"abk1!^|(.", "a-k", r"\u0041-\u005a", r"\]", "[:alpha:]", "[:punct:]", "[:^digit:]", "[:blank:]"]
QUANTIFIERS = ["?", "*", "+", "??", "+?", "*+", "++", "{2}", "{2}?", "{,2}", "{2,}", "{1,2}", "{1,2}?", "{1,2}+", "{,}"]
TESTS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B", r"(?!\S)", "(?=a|1)", r"(?<=\d)", "(?<![ab])"]
ANY_CASE = ["(?i:k|s)", "(?i:[a-k]+)", r"(?i:[^s\s])", r"(?i:\p{Lu})", "(?:a(?i)b|k)", "(?m:.)"]


def random_class(rng, depth):
    def side():
        count = rng.randint(1, 3)
        return "".join(
            random_class(rng, 0) if depth and rng.random() < 0.3 else rng.choice(ITEMS) for _ in range(count)
        )

    inside = "&&".join(side() for _ in range(rng.choice([1, 1, 2])))
    return "[" + rng.choice(["", "^"]) + ("\\" if inside.startswith("^") else "") + inside + "]"


def random_pattern(rng, depth=1):
    def piece():
        if rng.random() < 0.15:
            return rng.choice(TESTS)
        atoms = [rng.choice(LITERALS), rng.choice(SETS), rng.choice(ANY_CASE), random_class(rng, 1)]
        if depth:
            atoms.append(rng.choice(["(", "(?:", "(?>"]) + random_pattern(rng, depth - 1) + ")")
        return rng.choice(atoms) + (rng.choice(QUANTIFIERS) if rng.random() < 0.5 else "")

    return "|".join("".join(piece() for _ in range(rng.randint(1, 2))) for _ in range(rng.randint(1, 2)))


def cutting_tokenizer(pattern, texts):
    """Every part of every text is one token, so the ids show each cut."""
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    parts = {text[a:b] for text in texts for a, b in itertools.combinations(range(len(text) + 1), 2)}
    words = {*pre_tokenizers.ByteLevel.alphabet(), *(bytes_only.pre_tokenize_str(part)[0][0] for part in parts)}
    tokenizer = Tokenizer(models.BPE({word: id for id, word in enumerate(sorted(words))}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytes_only])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


@pytest.mark.parametrize("seed", range(30))
def test_random_patterns_cut_alike(tmp_path, seed):
    rng = random.Random(seed)
    pattern = random_pattern(rng)
    texts = ["".join(rng.choices(CHARACTERS, k=10)) for _ in range(60)]
    tokenizer = cutting_tokenizer(pattern, texts)
    found = token_ids(write_folder(tmp_path, json.loads(tokenizer.to_str())), [{"text": text} for text in texts])
    for text, ours in zip(texts, found, strict=True):
        assert ours == tokenizer.encode(text).ids, (pattern, text)
