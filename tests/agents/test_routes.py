"""OpenAI's client against `troupe serve`."""

import json
import math

import openai
import pytest

import scripted_model
from runs import CALL, QUESTION, TOOLS, WORDS, serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The package says so of the completions route.

COUNTED = "".join(WORDS)


@pytest.fixture(scope="module")
def url(model, tmp_path_factory):
    with serving(model, tmp_path_factory.mktemp("server"), "serve.model_name=base") as address:
        yield address


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=url + "/v1")


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    def streamed(**settings):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in whole(**settings, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def whole(messages=QUESTION, **settings):
        return client.chat.completions.create(model="base", messages=messages, **settings)

    return whole if request.param == "whole" else streamed


@pytest.mark.parametrize("root", ["/v1", "/oai/api/v1"])
def test_models(url, root):
    models = openai.OpenAI(base_url=url + root).models
    assert [each.id for each in models.list()] == ["base"]
    assert models.retrieve("base").id == "base"
    with pytest.raises(openai.NotFoundError) as refusal:
        models.retrieve("tinker://a/weights/b")
    assert refusal.value.code == "model_not_found"


def test_a_tool_call_and_its_answer(chat):
    first = chat(tools=TOOLS)
    (choice,) = first.choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Let me see.")
    assert choice.message.reasoning_content == "Hmm."
    assert (call.function.name, json.loads(call.function.arguments)) == ("add", {"a": 1, "b": 2})
    assert first.usage.completion_tokens == 8
    assert first.usage.total_tokens == first.usage.prompt_tokens + 8

    result = {"role": "tool", "tool_call_id": call.id, "content": "three"}
    second = chat(messages=[*QUESTION, choice.message, result], tools=TOOLS)
    assert (second.choices[0].finish_reason, second.choices[0].message.content) == ("stop", "It is 3.")
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 16 > 0


@pytest.mark.parametrize(
    "settings",
    [{}, {"tools": TOOLS, "tool_choice": "none"}, {"tools": [{"type": "function", "function": {"name": "other"}}]}],
)
def test_a_call_that_cannot_be_made_is_text(chat, settings):
    (choice,) = chat(**settings).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert choice.message.content == f"Let me see.<tool_call>{CALL}</tool_call>"


def test_limits_and_stop_strings_of_a_chat(chat):
    cut = chat(max_completion_tokens=5, tools=TOOLS, n=2).choices
    assert [(each.index, each.finish_reason, each.message.content) for each in cut] == [
        (index, "length", "Let me see.<tool_call>") for index in (0, 1)
    ]
    (stopped,) = chat(stop=["me s"]).choices
    assert (stopped.finish_reason, stopped.message.content) == ("stop", "Let ")


def test_logprobs_of_a_chat(chat):
    entries = chat(logprobs=True, top_logprobs=2, max_tokens=3).choices[0].logprobs.content
    assert [entry.token for entry in entries] == ["<think>", "Hmm.", "</think>"]
    for entry in entries:
        assert bytes(entry.bytes).decode() == entry.token == entry.top_logprobs[0].token
        assert entry.logprob == pytest.approx(0, abs=1e-4)
        assert entry.top_logprobs[1].logprob == pytest.approx(-30, abs=1e-2)


def test_completions(client):
    reply = client.completions.create(model="base", prompt="Count")
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (COUNTED, "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (1, 13)
    by_ids = client.completions.create(model="base", prompt=[65, 0xC3], max_tokens=3)
    assert (by_ids.choices[0].text, by_ids.choices[0].finish_reason) == ("\ufffdé", "length")


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"prompt": "Count"}, COUNTED),
        ({"prompt": "Count", "stop": "H wordI"}, COUNTED[: COUNTED.index("H")]),  # It spans two slices.
        ({"prompt": [0xC3], "max_tokens": 19}, "\ufffd" + "é" * 9),  # So does a character.
    ],
)
def test_a_stream_comes_in_pieces(client, settings, text):
    pieces = [chunk.choices[0].text for chunk in client.completions.create(model="base", stream=True, **settings)]
    assert len(pieces) > 1
    assert "".join(pieces) == text


def test_sampling_settings(client):
    def toss(**settings):
        return client.completions.create(
            model="base", prompt="Toss", max_tokens=1, n=64, logprobs=2, **settings
        ).choices

    chances = {" heads": 0.75, " tails": 0.25}
    tossed = toss(seed=1)
    assert {choice.text for choice in tossed} == set(chances)
    for choice in tossed:
        assert choice.logprobs.token_logprobs == pytest.approx([math.log(chances[choice.text])], abs=1e-4)
        assert choice.logprobs.top_logprobs[0] == pytest.approx({k: math.log(v) for k, v in chances.items()}, abs=1e-4)
        assert choice.logprobs.text_offset == [4]
    assert [choice.text for choice in toss(seed=1)] == [choice.text for choice in tossed]
    for greedy in ({"temperature": 0}, {"top_p": 0.5}, {"extra_body": {"top_k": 1}}):
        assert {choice.text for choice in toss(**greedy)} == {" heads"}


@pytest.mark.parametrize(
    "body",
    [
        {"frequency_penalty": 0.5},
        {"response_format": {"type": "json_object"}},
        {"tool_choice": "required"},
        {"reasoning_effort": "low"},
        {"tools": [{"type": "web_search"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
        {"messages": [{"role": "narrator", "content": "?"}]},
        {"messages": []},
        {"messages": [7]},
        {"n": 129},
        {"max_tokens": 0},
        {"temperature": "hot"},
        {"stop": [""]},
        {"top_logprobs": 1},
        {"temprature": 1},
    ],
    ids=str,
)
def test_refusals_name_the_parameter(client, body):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="base", messages=QUESTION, extra_body=body)
    (name,) = body
    assert (refusal.value.param, refusal.value.type) == (name, "invalid_request_error")
    assert name in refusal.value.message


def test_other_refusals(client):
    for size in (5000, 1_000_000):
        with pytest.raises(openai.BadRequestError) as refusal:
            client.completions.create(model="base", prompt="x" * size)
        assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.APIStatusError, match="above 16 MiB"):
        client.completions.create(model="base", prompt="x" * (17 << 20))
    with pytest.raises(openai.BadRequestError, match="outside the vocabulary"):
        client.completions.create(model="base", prompt=[9999])
    with pytest.raises(openai.NotFoundError, match="give 'base'"):
        client.completions.create(model="gpt", prompt="Count")
    with pytest.raises(openai.NotFoundError, match="/v1/responses is not supported"):
        client.responses.create(model="base", input="?")
    assert client.chat.completions.create(model="base", messages=QUESTION, frequency_penalty=0, user="me").choices


def test_a_server_with_a_key_and_a_model_without_tools(tmp_path):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    model = scripted_model.save(tmp_path / "model", scripted_model.chain("Add.", "No."), template)
    (tmp_path / "key").write_text("tml-0123456789abcdef0123456789abcdef")
    (tmp_path / "key").chmod(0o600)
    with serving(model, tmp_path, f"serve.api_key_file={tmp_path / 'key'}") as url:
        with pytest.raises(openai.AuthenticationError) as refusal:
            openai.OpenAI(base_url=url + "/v1").models.list()
        assert refusal.value.code == "invalid_api_key"
        create = openai.OpenAI(base_url=url + "/v1", api_key=(tmp_path / "key").read_text()).chat.completions.create
        assert create(model=str(model), messages=QUESTION).choices[0].message.content == "No."
        with pytest.raises(openai.BadRequestError, match="tools are not supported for this model"):
            create(model=str(model), messages=QUESTION, tools=TOOLS)
