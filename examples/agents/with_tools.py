"""An agent of the `openai-agents` package, with tools. It earns 1 if it uses them and ends with the right number."""

import re
from typing import Any

from agents import Agent, MaxTurnsExceeded, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import troupe_agent

set_tracing_disabled(True)  # Otherwise the package sends its traces to OpenAI.


def add(a: int, b: int) -> int:
    """Adds a and b."""
    return a + b


def subtract(a: int, b: int) -> int:
    """Subtracts b from a."""
    return a - b


async def play(base_url: str, api_key: str, model: str, messages: list[dict[str, Any]], label: str) -> bool:
    async with AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
        agent = Agent(
            name="Clerk",
            instructions="Work out the result with your tools, and end your answer with the number.",
            tools=[function_tool(add), function_tool(subtract)],
            model=OpenAIChatCompletionsModel(model, client),
        )
        try:
            result = await Runner.run(agent, messages, max_turns=4)
        except MaxTurnsExceeded:
            return False
    # Otherwise a lucky guess after a malformed call would pay, and the model would learn to spoil its calls.
    used_tool = any(item.type == "tool_call_output_item" for item in result.new_items)
    return used_tool and re.findall(r"-?\d+", result.final_output.replace(",", ""))[-1:] == [label]


troupe_agent.serve(play)
