"""Rendered chats against transformers' apply_chat_template, byte for byte."""

import importlib.util
import json
import time
from pathlib import Path

import jinja2
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

from text_support import token_ids, write_folder

SYSTEM = {"role": "system", "content": " Be brief.\n"}
USER = {"role": "user", "content": '  What\'s <b>2 & "2"</b>?\r\n你好 😀 {{ x }}\u3000'}
ANSWER = {"role": "assistant", "content": "<think>\nAdd them.\n</think>\n\nIt is 4. ", "tool_calls": None}
ARGUMENTS = {"z": "it's <é>\n", "a": [1, 2.5, 1e-7, None, True], "nested": {"k": {}}}
CALL = {"id": "call12345", "type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}
CALLING = {"role": "assistant", "content": "", "reasoning": "Use the tool.", "tool_calls": [CALL, CALL]}
RESULT = {"role": "tool", "name": "add", "tool_call_id": "call12345", "content": "4"}
PARTS = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": " What is this? "}]}
PROPERTIES = {
    "z": {"type": "string", "description": "A <word>.", "enum": ["x", "é"], "default": "x"},
    "a": {"type": "array", "description": "Numbers.", "items": {"type": "number"}, "nullable": True},
    "nested": {"type": "object", "description": "More.", "properties": {"k": {"type": "boolean"}}, "required": ["k"]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["z"]}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}]
CHATS = [
    ([USER], {}),
    ([USER], {"enable_thinking": True}),
    ([SYSTEM, USER, ANSWER, USER], {"enable_thinking": False}),
    ([USER, ANSWER], {}),
    ([PARTS], {}),
    ([SYSTEM, USER, CALLING, RESULT, RESULT], {"tools": TOOLS}),
    ([USER, {**CALLING, "tool_calls": [CALL]}, RESULT, ANSWER, USER], {"tools": TOOLS, "enable_thinking": True}),
]

EXPRESSIONS = r"""
[1, 2.0, 1e16, 1e15, 1e-5, 0.0001, -1.5e300, 1_000, true, none, 'a', "it's", 'é\t\x7f\u200b', (1,), (), {'a': (1, 2)}]
[7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, 7.5 // 2, -7.5 % 2, true + 1]
[1 + 2 * 3, 'a' ~ 1 ~ none ~ nothing, 'ab' * 2, 2 * [0], [1] + [2], 1 ~ 2 * 3, 'a' 'b', -1 | abs, '\101']
[1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], (1,) == [1], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}]
['a' in 'cat', 2 not in [1], 'k' in {'k': 0}, 1 in nothing, not 1 in [1], '' or 0 or 'x', 1 and [], nothing == nothing]
['a' if 0 else 'b' if 1 else 'c', ('x' if 0) is defined, none.x is defined, [1][3] is defined, [[5, 6]].0.1]
['héllo'[1], 'héllo'[-4:], 'héllo'[::-1], 'héllo'[9:], [1, 2, 3, 4][::2], [1, 2, 3][-9:2], [1, 2, 3][2:0:-1]]
[' a  b '.split(), ' a b c '.split(none, 1), 'a,,b'.split(','), 'a,b,c'.rsplit(',', 1), ' a b c '.rsplit(none, 1)]
['\x1f é\u3000'.strip(), 'xéaéx'.strip('éx'), '  a '.lstrip(), 'a\n\n'.rstrip('\n'), 'a\r\nb\n\nc\n'.splitlines()]
['aaa'.replace('a', 'b', 2), 'aé'.replace('', '-'), 'éab'.find('b'), 'aba'.rfind('a'), 'aaa'.count('aa')]
['ab'.startswith(('x', 'a')), 'ab'.endswith('a'), 'ab'.removeprefix('a'), 'ab'.removesuffix('b'), '-'.join('abc')]
['straße é'.upper(), 'İÉ ΟΔΟΣ'.lower(), 'éA b'.capitalize(), "it's 1st-rate".title(), "it's 1st-rATE" | title]
['{} {{{k}}} {}'.format(1, 'b', k=[2]), '{1}{0}'.format(1, 2), '%s=%d%%' % ('a', 2), '%s' | format(none)]
['%.2f|%5d|%-5s|%05d|%+.1e|%x|%g' % (2.675, 3.9, 'é', -4, 1234.5, 255, 1e-5), '%(a)s %(b).1f' | format(a=1, b=2)]
['{:.2f}|{:>6}|{:*^5}|{:,}|{:,.1f}|{:.1%}|{:04d}|{:.2}'.format(1, 'é', 7, -1234567, 1e6, 0.256, 5, 'abc')]
[2.675 | round(2), 2.5 | round, 7 | round, 1250 | round(-2), 1.21 | round(1, 'ceil'), -1.21 | round(1, 'floor')]
[{'items': 1}['items'], {'a': 1}.get('b'), {'a': 1}.get('b', 2), {'a': 1}.values() | list, {'a': 1}.items() | list]
[[1, 2, 1].count(1), [1, 2].index(2), range(3) | list, range(5, 0, -2) | list, dict({'a': 1}, b=2), dict([(1, 2)])]
[nothing | default('d'), none | default('d'), '' | d('d', true), nothing | length, nothing | trim, nothing | list]
['12' | int, ' 1.9 ' | int, 'x' | int(7), -2.7 | int, none | int, '1e3' | float, 'x' | float, 3 | float, 1.0 | string]
[['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | sort(true), ['b', 'A', 'a'] | unique | list, {'b': 1, 'A': 2} | dictsort]
[[3, 1] | min, [3, 1] | max, [1, 2.5] | sum, 'ab' | first, [1, 2] | last, 'ab' | reverse, [1, 2] | reverse | list]
[[0, 1, 2] | select | list, [1, 2, 3] | reject('odd') | list, [1, 2, 3] | select('>', 1) | map('string') | join('+')]
[messages | selectattr('role', 'in', ['user']) | map(attribute='role') | list, 'y' if [] | select else 'n']
[[{'a': {'b': 2}}, {'a': {'b': 1}}] | sort(attribute='a.b'), [{}] | map(attribute='a', default=0) | list]
['a\n\nb\n' | indent(2), 'a\n\nb' | indent('> ', true, true), 'aXa' | replace('a', 1), 'xax' | trim('x')]
'<' + ('<' | safe) + '"&' ~ ('<' | e) ~ (('a' | safe | trim) + "'")
{'b': [1, {}, []], 'a': 'é😀"\\\n\x01\x7f', 'c': 1.0} | tojson
{'b': [1, {}, []], 'a': 'é😀\x7f'} | tojson(ensure_ascii=true, indent=2, sort_keys=true)
{1: none, none: (1, 2)} | tojson(separators=(',', ':'))
[1 is number, true is integer, 1.0 is float, 'a' is sequence, {} is mapping, nothing is iterable, 1 is iterable]
[none is not none, 0 is false, false is sameas false, 0 is sameas false, 6 is divisibleby 3, 3 is even, 1 is eq(1)]
[bos_token, eos_token, image_token, pad_token is defined, tools, documents, add_generation_prompt]
dict({'a': 1}, b=2, **{'c': 3})
strftime_now('%d %b %Y')
""".strip().splitlines()

STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {{ 'c' }}\n  {# note #}\nd\n\n",
    "  {% if true %} a {% endif %}  {% if true %}b{% endif %}\r\nc\rd",
    "a \n {%- if true -%} \n b \n {%+ endif +%}\n c {{- 1 -}} d {#- x -#} e {{+ 2 }}\nf",
    "  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\na {%- raw -%} b {%- endraw -%} c",
    "{{ '}}' }}{{ {'a': {'b': 1}} }}{{ '%}' }}{ # } {{ 1, 2 }}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% set a, b = 1, 2 %}{% if a %}{% set c = b %}{% endif %}{{ c }}",
    "{% for k, (v, w) in [(1, 'ab')] %}{{ w }}{% endfor %}",
    "{% for i in 'abcd' if i != 'c' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.cycle(1, 2)] }}{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}",
    "{% set n = namespace(go=true) %}{% for i in range(5) if n.go %}{{ i }}{% set n.go = i < 2 %}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% macro f(n, s='-' ~ n) %}{{ s }}{% if n %}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(2) }}{{ f(s='+', n=0) }}",
    "{% macro f(a) %}{{ a is defined }}{{ late }}{{ i }}{% set late = 2 %}{% endmacro %}{% set late = 1 %}"
    "{% for i in [1] %}{{ f() }}{% endfor %}{{ late }}",
    "{% set text %} a {{ 1 }}{% set inner = 1 %}{% endset %}[{{ text | trim }}{{ inner }}]",
    "{% generation %}a{% set inner = 1 %}{{ inner }}{% endgeneration %}[{{ inner }}]",
]


@pytest.fixture(autouse=True)
def near_noon(monkeypatch):
    """Templates print the date, which must not change between the two renderings."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", f"UTC{time.gmtime().tm_hour - 12:+d}")
        time.tzset()
        yield
    time.tzset()


def as_one_template(templates):
    """Lets one process try every template: the variable `test_case` says which."""
    source = ""
    for index, template in enumerate(templates):
        body = template.removesuffix("\n")
        source += f"{{% if test_case == {index} %}}\n{body}{{%+ endif %}}"
    return source


def byte_tokenizer(folder, templates):
    """Every byte is a token, so ids can be read back as text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    write_folder(folder, json.loads(tokenizer.to_str()), bos_token="<s>", eos_token="</s>", image_token="<image>")
    (folder / "chat_template.jinja").write_text(as_one_template(templates), encoding="utf-8")
    return AutoTokenizer.from_pretrained(folder)


def assert_same_text(folder, templates, chats, continues=False):
    """Compares every chat that transformers can render, of which each template must have one."""
    reference = byte_tokenizer(folder, templates.values())
    ending = {"continue_final_message" if continues else "add_generation_prompt": True}
    cases = []
    for index, (name, template) in enumerate(templates.items()):
        for messages, variables in chats:
            try:
                text = reference.apply_chat_template(
                    messages, chat_template=template, tokenize=False, **ending, **variables
                )
            except (jinja2.TemplateError, TypeError):
                continue
            request = {"messages": messages, "chat_template_kwargs": {**variables, "test_case": index}}
            if not continues:
                request["chat_template_kwargs"]["add_generation_prompt"] = True
            request["tools"] = request["chat_template_kwargs"].pop("tools", None)
            cases.append((name, request, text))
    assert {name for name, _, _ in cases} == set(templates)

    found = token_ids(folder, [request for _, request, _ in cases])
    for (name, _, text), ids in zip(cases, found, strict=True):
        assert reference.decode(ids) == text, name


def test_the_templates_of_real_models(tmp_path):
    folder = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
    templates = {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.jinja"))}
    assert {"llama3_1", "qwen2_5", "qwen3", "glm4moe", "mistral_v3"} <= set(templates)
    assert_same_text(tmp_path, templates, CHATS)
    prefills = [([USER, {"role": "assistant", "content": text}], {}) for text in ("Let me", " Let me \n")]
    families = {name: templates[name] for name in ("llama3_1", "qwen2_5", "qwen3", "glm4moe", "mistral_v3")}
    assert_same_text(tmp_path, families, prefills, continues=True)


def test_a_template_of_its_own_for_tools(tmp_path):
    reference = byte_tokenizer(tmp_path, [])
    reference.chat_template = {"default": "plain", "tool_use": "{{ tools | tojson }}"}
    reference.save_pretrained(tmp_path)
    for tools in (None, TOOLS):
        [ids] = token_ids(tmp_path, [{"messages": [USER], "tools": tools}])
        assert reference.decode(ids) == reference.apply_chat_template([USER], tools=tools, tokenize=False)


def test_expressions(tmp_path):
    assert_same_text(tmp_path, {text: "{{ " + text + " }}" for text in EXPRESSIONS}, CHATS[:1])


def test_statements_and_white_space(tmp_path):
    assert_same_text(tmp_path, {text: text for text in STATEMENTS}, CHATS[:1])
