"""An agent's branching episodes, recomputed by transformers one branch at a time."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import scripted_model
from programs import TROUPE, json_lines, run, train_one_step
from reference import assert_gradients_match, gradients_of, response_logprobs
from tiny_models import PROMPTS

CLIENT = """
import json, pathlib, time, urllib.request, troupe_agent

def ask(base_url, api_key, messages, **more):
    body = json.dumps({"model": "policy", "messages": messages, **more}).encode()
    request = urllib.request.Request(base_url + "/chat/completions", body, {"Authorization": "Bearer " + api_key})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)["choices"][0]["message"]

def user(text):
    return {"role": "user", "content": text}
"""

BRANCHING = """
def play(base_url, api_key, messages, sample):
    say = lambda chat, **more: ask(base_url, api_key, chat, max_tokens=9, temperature=0.1, **more)
    chat = [{"role": "system", "content": "Every actor knows that the play must go on, whatever else."}, *messages]
    chat += [say(chat), user("Go on.")]
    say([user("A sub-agent's task.")], n=2)
    say(chat)
    chat += [say(chat), user("And then?")]  # A retry.
    chat += [say(chat), user("Once more.")]
    chat[-2] = {"role": "assistant", "content": "In short."}
    say(chat)
    return sample % 3
"""

# As in test_episodes.py, an episode of row r waits between its calls for row r + 1 to begin, and so for version r.
RELAY = """
def play(base_url, api_key, messages, label, sample):
    row, marks = int(label), pathlib.Path("marks")
    messages += [ask(base_url, api_key, messages, max_tokens=6), user("Go on.")]
    (marks / f"{row}-{sample}").touch()
    while row < 3 and len(list(marks.glob(f"{row + 1}-*"))) < 2:
        time.sleep(0.01)
    ask(base_url, api_key, messages, max_tokens=6)
    ask(base_url, api_key, messages[:1], max_tokens=6)  # Its prompt is in the cache, under the older version.
    return sample
"""

TOOL_USER = """
def play(base_url, api_key, options, sample):
    chat, tools = [user("Add.")], json.loads(options["tools"])
    reply = ask(base_url, api_key, chat, tools=tools)
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "4"}
    ask(base_url, api_key, [*chat, reply, result], tools=tools)
    return {"reward": sample, "reply": json.dumps(reply)}
"""


def agent(folder, source, **settings):
    (folder / "agent.py").write_text(CLIENT + source + "troupe_agent.serve(play)\n")
    command = {"kind": "agent", "command": [sys.executable, str(folder / "agent.py")], "folder": str(folder)}
    return [f"environment={json.dumps(command | settings)}", "data.chat_template=true", "rollout.max_new_tokens=200"]


def train(folder, model, prompts, *overrides):
    """`train_one_step`, with the agent's reward alone."""
    trained = train_one_step(folder, model, prompts, *overrides, "environment.use_reward=false")
    return json_lines((trained / "samples.jsonl").read_text()), json_lines((trained / "metrics.jsonl").read_text())


def sampled(branch, values):
    return torch.as_tensor(values)[torch.tensor(branch["mask"]).bool()]


def recomputed(model, branch, **sampling):
    return sampled(branch, response_logprobs(model, branch["prompt_ids"], branch["response_ids"], **sampling))


@pytest.mark.parametrize(
    ("name", "top_k", "budget"),
    [("llama-tied", 0, 2048), ("qwen3", 20, 160), ("qwen3.5-moe", 0, 300), ("smollm2", 0, 2048)],
)
def test_branches_match_transformers(name, top_k, budget, checkpoints, tmp_path):
    checkpoint = checkpoints(name)
    settings = [f"rollout.top_k={top_k}", f"policy.micro_batch_tokens={budget}", "rollout.samples_per_prompt=2"]
    samples, (metrics,) = train(tmp_path, checkpoint.folder, PROMPTS[:1], *agent(tmp_path, BRANCHING), *settings)
    branches = [branch for sample in samples for branch in sample["branches"]]
    assert (metrics["episode/turns"], metrics["episode/branches"]) == (6, 5)
    assert metrics["offpolicy/logprob_gap"] < 1e-4
    assert metrics["tokens/sampled"] == metrics["tokens/trained"] == sum(sum(branch["mask"]) for branch in branches)
    with torch.no_grad():
        expected = [recomputed(checkpoint.model, branch, top_k=top_k) for branch in branches]
    checkpoint.assert_logprobs_match([sampled(branch, branch["logprobs"]) for branch in branches], expected)


@pytest.mark.parametrize("settings", [[], ["policy.micro_batch_tokens=200", "algorithm.kl.coef=0.1"]], ids=str)
def test_a_step_has_the_gradient_of_its_branches_trained_apart(settings, checkpoints, tmp_path):
    model = checkpoints("llama-tied").model
    plain_moments = ["policy.grad_clip=0", "policy.betas=[0, 0.999]", "checkpoint.every=1"]
    overrides = [*agent(tmp_path, BRANCHING), *plain_moments, *settings]
    samples, (metrics,) = train(tmp_path, checkpoints("llama-tied").folder, PROMPTS[:2], *overrides)
    terms = [sampled(b, b["advantages"]) * recomputed(model, b) for sample in samples for b in sample["branches"]]
    expected = gradients_of(-torch.cat(terms).sum() / metrics["tokens/trained"], model.named_parameters())
    assert_gradients_match(
        load_file(tmp_path / "run/checkpoints/step-000001/optimizer/first_moments.safetensors"), expected
    )


def test_calls_under_two_versions_match_each(checkpoints, tmp_path):
    checkpoint = checkpoints("llama-tied")
    (tmp_path / "marks").mkdir()
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps({"prompt": PROMPTS[2], "label": r}) + "\n" for r in range(4))
    )
    config = {
        "run": {"dir": "run", "steps": 4, "log_samples": "tokens"},
        "model": {"path": str(checkpoint.folder)},
        "data": {"train": "rows.jsonl", "shuffle": False},
        "rollout": {"prompts_per_step": 1, "samples_per_prompt": 2, "max_staleness": 1, "kv_on_update": "recompute"},
        "policy": {"lr": 1e-3},
        "checkpoint": {"every": 1, "keep": 4},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    run(TROUPE, "train", tmp_path / "config.yaml", *agent(tmp_path, RELAY), "rollout.ignore_eos=true")

    saved = [tmp_path / f"run/checkpoints/step-{version:06}" for version in (1, 2)]
    models = [checkpoint.model, *map(AutoModelForCausalLM.from_pretrained, saved)]
    for sample in json_lines((tmp_path / "run/samples.jsonl").read_text())[2:6]:
        row = sample["row"]
        versions = [sampled(branch, branch["versions"]) for branch in sample["branches"]]
        assert [each.tolist() for each in versions] == [[row - 1] * 6 + [row] * 6, [row] * 6]
        for branch, own in zip(sample["branches"], versions, strict=True):
            for version in own.unique():
                with torch.no_grad():
                    error = sampled(branch, branch["logprobs"]) - recomputed(models[version], branch)
                assert error[own == version].abs().max() <= 1e-4


TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TYPES = {"text": "string", "count": "integer", "flag": "boolean", "items": "array"}
SCHEMA = {"type": "object", "properties": {name: {"type": kind, "description": "?"} for name, kind in TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}]
ARGUMENTS = {"text": "12", "count": 12, "flag": True, "items": ["é", {"a": None}]}


@pytest.mark.parametrize(
    ("template", "end", "thinks"),
    [
        ("qwen2_5", "<|im_end|>", False),
        ("qwen3", "<|im_end|>", True),
        ("qwen3_coder", "<|im_end|>", False),
        ("qwen3_5_think", "<|im_end|>", True),
        ("llama3_1", "<|eot_id|>", False),
        ("llama3_2", "<|eot_id|>", False),
        ("mistral_medium_3_5", "</s>", True),
        ("glm4moe", "<|observation|>", True),
        ("glm4_7", "<|observation|>", True),
    ],
)
def test_a_familys_tool_call_is_read_and_continued(template, end, thinks, tmp_path):
    """The model writes, as one token, what its template prints for a call."""
    source = (TEMPLATES / f"{template}.jinja").read_text()
    tokenizer = AutoTokenizer.from_pretrained(scripted_model.save(tmp_path / "template", {}, source, [end]))
    call = {"id": "call12345", "type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}
    reply = {"role": "assistant", "content": "", "tool_calls": [call]} | (
        {"reasoning_content": "Hm."} if thinks else {}
    )
    chat = [{"role": "user", "content": "Add."}, reply, {"role": "tool", "tool_call_id": "call12345", "content": "4"}]
    opening, whole = (
        tokenizer.apply_chat_template(part, tools=TOOLS, tokenize=False, add_generation_prompt=True)
        for part in (chat[:1], chat)
    )
    written = whole.removeprefix(opening).partition(end)[0]
    model = scripted_model.save(tmp_path / "model", {None: {written: 1.0}, written: {end: 1.0}}, source, [end], 8192)

    samples, _ = train(tmp_path, model, ["?"], *agent(tmp_path, TOOL_USER, options={"tools": json.dumps(TOOLS)}))
    parsed = json.loads(samples[0]["texts"]["reply"])
    (function,) = (each["function"] for each in parsed["tool_calls"])
    assert (function["name"], json.loads(function["arguments"])) == ("add", ARGUMENTS)
    assert (parsed["content"], parsed.get("reasoning_content")) == (None, reply.get("reasoning_content"))
    (branch,) = samples[0]["branches"]
    assert AutoTokenizer.from_pretrained(model).decode(branch["prompt_ids"] + branch["response_ids"][:-2]) == whole
