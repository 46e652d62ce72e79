"""Agents that use OpenAI's client, in training. What an agent asserts fails its run."""

import json
import math
import sys

import pytest

from programs import TROUPE, run
from runs import CALL, failure_of, rows_of, train, write_run

CONVERSATION = """
async def play(base_url, api_key, model, label, sample):
    create = connect(base_url, api_key).chat.completions.create
    change, tools, messages = label, TOOLS, list(QUESTION)
    reply = (await create(model=model, messages=messages, tools=tools)).choices[0].message.model_dump()
    call = reply["tool_calls"][0]
    if change == "json":
        call.update(id="mine", function={"name": "add", "arguments": '{ "a":1.0,"b":2 }'})
    if change == "arguments":
        call["function"]["arguments"] = '{"a": 5}'
    if change == "dropped thinking":
        del reply["reasoning_content"]
    if change == "tools":
        tools = [*TOOLS, {"type": "function", "function": {"name": "more"}}]
    if change == "sub-agent":
        await create(model=model, messages=[{"role": "user", "content": "Help."}])
    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "three"}]
    if change == "question":
        messages.append({"role": "user", "content": "Well?"})
    if change == "compaction":
        messages = [{"role": "user", "content": "In short."}]
    for _ in range(2 if change == "retry" else 1):
        async for chunk in await create(model=model, messages=messages, tools=tools, stream=True):
            pass
    return sample
"""


# For each change to a conversation, the turns of each branch.
BRANCHES = {
    "nothing": [2],
    "json": [2],
    "sub-agent": [2, 1],
    "retry": [2, 1],
    "arguments": [1, 1],
    "dropped thinking": [1, 1],
    "question": [1, 1],  # The template drops the thinking.
    "tools": [1, 1],
    "compaction": [1, 1],
}


def test_what_continues_a_branch(tmp_path, model):
    rows = f"rollout.prompts_per_step={len(BRANCHES)}"
    samples, (metrics,) = train(tmp_path, model, CONVERSATION, rows, labels=BRANCHES)
    assert {sample["label"]: [turn["branch"] for turn in sample["turns"]] for sample in samples} == {
        change: [branch for branch, count in enumerate(turns) for _ in range(count)]
        for change, turns in BRANCHES.items()
    }
    for sample in samples:
        branches = sample["branches"]
        assert sample["turns"][0]["sampled"] == f"<think>Hmm.</think>Let me see.<tool_call>{CALL}</tool_call><|end|>"
        assert len({a for b in branches for a, bit in zip(b["advantages"], b["mask"], strict=True) if bit}) == 1
        if BRANCHES[sample["label"]][0] == 2:
            assert sample["turns"][1]["given"] == "<|tool|>three"
            assert branches[0]["mask"] == [1] * 8 + [0] * 2 + [1] * 2
        if sample["label"] == "retry":
            assert branches[1]["prompt_ids"] == branches[0]["prompt_ids"] + branches[0]["response_ids"][:10]
    assert metrics["tokens/trained"] == metrics["tokens/sampled"]
    assert metrics["offpolicy/logprob_gap"] < 1e-4


def test_the_runs_sampling_settings_win_and_a_key_ends_with_its_episode(tmp_path, model):
    agent = """
    import openai
    keys = []
    def play(base_url, api_key, model, sample):
        assert base_url.startswith("http://127.0.0.1:") and base_url.endswith("/v1") and api_key not in keys
        for key in [*keys, "sk-wrong"]:
            try:
                openai.OpenAI(base_url=base_url, api_key=key).models.list()
            except openai.AuthenticationError:
                continue
            raise AssertionError("the key works")
        keys.append(api_key)
        client = openai.OpenAI(base_url=base_url, api_key=api_key)
        assert [each.id for each in client.models.list()] == [model]
        client.completions.create(model="any", prompt="Toss", max_tokens=1, n=40, temperature=0, top_p=0.1, logprobs=1)
        return {"reward": sample, "tosses": 40, "note": "fine"}
    """
    samples, (metrics,) = train(tmp_path, model, agent, "environment.concurrency=1", "rollout.temperature=2")
    heads = math.sqrt(3) / (1 + math.sqrt(3))
    chances = {round(math.exp(branch["logprobs"][0]), 3) for sample in samples for branch in sample["branches"]}
    assert chances == {round(heads, 3), round(1 - heads, 3)}
    assert (metrics["episode/tosses"], metrics["episode/branches"], samples[0]["texts"]) == (40, 40, {"note": "fine"})


def test_hundreds_of_episodes_are_played_at_once(tmp_path, model):
    agent = """
    everyone = asyncio.Barrier(200)
    async def play(base_url, api_key, model, sample):
        await everyone.wait()
        create = connect(base_url, api_key).completions.create
        text = "Count" + (await create(model=model, prompt="Count", max_tokens=2)).choices[0].text
        await create(model=model, prompt=text + " Toss", max_tokens=1)
        return sample % 2
    """
    samples, _ = train(tmp_path, model, agent, "environment.concurrency=200", "rollout.samples_per_prompt=200")
    assert [[branch["mask"] for branch in sample["branches"]] for sample in samples] == [[[1, 1, 0, 0, 1]]] * 200


def test_the_reward_section_scores_the_whole_conversation(tmp_path, model):
    (tmp_path / "reward.py").write_text(
        "import troupe_reward\n"
        "troupe_reward.serve(lambda response: 'Let me see.' in response and response.endswith('threeIt is 3.'))\n"
    )
    reward = json.dumps({"kind": "command", "command": [sys.executable, str(tmp_path / "reward.py")]})
    agent = CONVERSATION.replace("return sample", "return None")
    samples, _ = train(tmp_path, model, agent, f"reward={reward}", labels=["sub-agent"])
    assert [(sample["reward"], sample["verdict"]) for sample in samples] == [(1, "correct")] * 2


@pytest.mark.parametrize(
    ("limit", "turns"), [("environment.max_turns=3", 3), ("rollout.max_new_tokens=10", 2), ("run.seed=0", 100)]
)
def test_an_agent_that_fails_at_a_limit_is_cut_off(tmp_path, model, limit, turns):
    agent = """
    async def play(base_url, api_key, model):
        while True:
            await connect(base_url, api_key).chat.completions.create(
                model=model, messages=QUESTION, tools=[{"type": "function", "function": {"name": "other"}}]
            )
    """
    samples, (metrics,) = train(tmp_path, model, agent, limit)
    assert [(sample["reward"], sample["finish"]) for sample in samples] == [(0, "length")] * 2
    assert (metrics["episode/turns"], metrics["episode/restarts"]) == (turns, 0)
    assert metrics["episode/malformed_calls"] == (1 if turns == 2 else turns)


TROUBLE = """
async def play(base_url, api_key, model, options, sample):
    if sample == 2 and options["trouble"] == "early":
        raise ValueError("a bad row")
    toss(base_url, api_key)
    if sample == 2 and (options["when"] == "always" or first_time("trouble")):
        match options["trouble"]:
            case "exception": raise ValueError("a bad tool")
            case "exit": raise SystemExit(3)
            case "crash": os._exit(3)
            case "silence": await asyncio.sleep(1000)
            case "stuck": time.sleep(1000)
            case "none": return None
    return sample
"""


def in_trouble(trouble, when):
    # A loaded machine may miss the short deadline in any episode, which then only starts again.
    deadline = 1 if trouble in ("silence", "stuck") else 300
    return [
        f"environment.options={{trouble: {trouble}, when: {when}}}",
        f"environment.timeout_seconds={deadline}",
        "environment.concurrency=1",
        "rollout.samples_per_prompt=3",
    ]


@pytest.mark.parametrize("trouble", ["exception", "exit", "crash", "silence", "stuck"])
def test_an_episode_starts_again(tmp_path, model, trouble):
    samples, (metrics,) = train(tmp_path, model, TROUBLE, *in_trouble(trouble, "once"), "environment.retries=50")
    assert [(sample["reward"], len(sample["branches"])) for sample in samples] == [(0, 1), (1, 1), (2, 1)]
    assert metrics["episode/restarts"] >= 1


@pytest.mark.parametrize(
    ("trouble", "policy", "reward"),
    [("exception", "-1", -1), ("crash", "abstain", None), ("early", "-1", None), ("none", "null", None)],
)
def test_a_run_goes_on_past_an_episode(tmp_path, model, trouble, policy, reward):
    overrides = [*in_trouble(trouble, "always"), f"environment.failure_reward={policy}", "environment.retries=0"]
    samples, _ = train(tmp_path, model, TROUBLE, *overrides)
    assert [sample["reward"] for sample in samples] == [0, 1, reward]
    assert ("error" in samples[2]) == (trouble != "none")


@pytest.mark.parametrize(
    ("agent", "override", "cause"),
    [
        (TROUBLE, "run.seed=0", "ValueError: a bad tool"),
        ("def play(): return 1", "run.seed=0", "without calling the model"),
        ("import no_such_module", "environment.failure_reward=0", "No module named 'no_such_module'"),
    ],
    ids=["exception", "no call", "no start"],
)
def test_a_run_ends_with_the_cause(tmp_path, model, agent, override, cause):
    assert cause in failure_of(tmp_path, model, agent, *in_trouble("exception", "always"), override)


def test_check_plays_an_episode(tmp_path, model):
    agent = """
    async def play(base_url, api_key, model, messages, label):
        reply = await connect(base_url, api_key).chat.completions.create(model=model, messages=messages)
        return reply.choices[0].message.content == label
    """
    assert "it makes 1 call and gives 1" in run(TROUPE, "check", write_run(tmp_path, model, agent)).stdout
    config = write_run(tmp_path, model, "def play(base_url, city): pass")
    assert "city" in run(TROUPE, "check", config, status=2).stderr


def test_a_program_in_another_language(tmp_path, model):
    (tmp_path / "agent.sh").write_text(r"""
        field() { sed "s/.*\"$1\":\"\?\([^\",]*\).*/\1/" <<<"$line"; }
        while read -r line; do
          port=$(field base_url | sed 's/.*:\([0-9]*\).*/\1/') body='{"model":"","prompt":"Toss"}'
          exec 3<>"/dev/tcp/127.0.0.1/$port"
          printf 'POST /v1/completions HTTP/1.1\r\nAuthorization: Bearer %s\r\n' "$(field api_key)" >&3
          printf 'Connection: close\r\nContent-Length: %s\r\n\r\n%s' "${#body}" "$body" >&3
          echo "{\"id\": $(field id), \"reward\": $(grep -c heads <&3)}"
        done
    """)
    command = f"environment.command=[bash, {tmp_path / 'agent.sh'}]"
    samples, _ = train(tmp_path, model, "", command, "environment.concurrency=1", "rollout.samples_per_prompt=8")
    assert [sample["reward"] for sample in samples] == [sample["response"] == " heads" for sample in samples]


def test_a_step_environment_gets_parsed_calls(tmp_path, model):
    config = write_run(tmp_path, model, "")
    (tmp_path / "agent.py").write_text("""
import troupe_environment
class Adder:
    tools = [{"type": "function", "function": {"name": "add"}}]
    def step(self, action, tool_calls):
        if not tool_calls:
            return {"done": True, "reward": action == "It is 3."}
        (call,) = tool_calls
        assert (call["name"], call["arguments"]) == ("add", {"a": 1, "b": 2})
        return {"done": False, "observations": {"role": "tool", "content": "three", "tool_call_id": call["id"]}}
troupe_environment.serve(Adder)
""")
    run(TROUPE, "train", config, "environment.kind=command")
    for sample in rows_of(tmp_path, "samples.jsonl"):
        assert '"name": "add"' in sample["prompt"]
        assert [turn["given"] for turn in sample["turns"]] == ["", "<|tool|>three"]
        assert (sample["reward"], sample["metrics"]["episode/malformed_calls"]) == (1, 0)
