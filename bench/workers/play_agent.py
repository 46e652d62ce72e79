"""The agents of bench/agent_costs.py: 8 turns under a system prompt of 1,000 tokens."""

import asyncio
import functools
import http.client
import json
import statistics
import time
from typing import Any
from urllib.parse import urlsplit

import openai

import troupe_agent

TURNS = 8
_barrier = functools.cache(asyncio.Barrier)
_shared_pool = functools.cache(openai.DefaultAsyncHttpxClient)


def question(sample: int, turn: int) -> dict[str, str]:
    text = f"Actor {sample} asks what happens in scene {turn} of the play, and who is on stage when it ends."
    return {"role": "user", "content": text}


async def converse(client: openai.AsyncOpenAI, messages: list[Any], sample: int, together: int) -> float:
    """Of each reply's 100 tokens, it keeps about the last 20 and drops the rest as thinking."""
    for turn in range(TURNS):
        messages.append(question(sample, turn))
        reply = await client.chat.completions.create(model="policy", messages=messages, max_tokens=100)
        text = reply.choices[0].message.content
        messages.append({"role": "assistant", "content": text[-len(text) // 5 :]})
        await _barrier(together).wait()
    return sample % 2


def time_calls(base_url: str, api_key: str, messages: list[Any], sample: int, drops: bool) -> dict[str, float]:
    """The median time of a call for one token, after the first, on a bare connection."""
    connection = http.client.HTTPConnection(urlsplit(base_url).netloc)
    seconds = []
    for turn in range(TURNS):
        messages.append(question(sample, turn))
        body = json.dumps({"model": "policy", "messages": messages, "max_tokens": 1}).encode()
        start = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {api_key}"})
        answer = connection.getresponse().read()
        seconds.append(time.perf_counter() - start)
        reply = json.loads(answer)["choices"][0]["message"]
        messages.append(reply | {"content": "In short."} if drops else reply)
    return {"reward": sample % 2, "call_ms": 1000 * statistics.median(seconds[1:])}


async def play(base_url: str, api_key: str, messages: list[Any], sample: int, options: dict[str, str]) -> object:
    if "together" in options:
        pool = _shared_pool() if "pool" in options else None
        client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key, http_client=pool)
        return await converse(client, messages, sample, int(options["together"]))
    return time_calls(base_url, api_key, messages, sample, options["history"] == "changed")


troupe_agent.serve(play)
