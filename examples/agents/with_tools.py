"""An agent of the `openai-agents` package, with a tool. It earns 1 if its answer ends with the right number."""

import re
from typing import Any

from agents import Agent, MaxTurnsExceeded, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import troupe_agent

set_tracing_disabled(True)  # Otherwise the package sends its traces to OpenAI.


def subtract(a: int, b: int) -> int:
    """Subtracts b from a."""
    return a - b


async def play(base_url: str, api_key: str, model: str, messages: list[dict[str, Any]], label: str) -> bool:
    async with AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
        agent = Agent(
            name="Clerk",
            instructions="Work out the difference with your tool, and end your answer with the number.",
            tools=[function_tool(subtract)],
            model=OpenAIChatCompletionsModel(model, client),
        )
        try:
            result = await Runner.run(agent, messages, max_turns=4)
        except MaxTurnsExceeded:
            return False
    return re.findall(r"-?\d+", result.final_output)[-1:] == [label]


troupe_agent.serve(play)
