"""An ordinary `verifiers` environment, which knows nothing of Troupe: tasks, their reward, and a harness."""

from collections.abc import Iterator
from typing import Any

import verifiers.v1 as vf
from openai import AsyncOpenAI

__all__ = ["ChatHarness", "ParityTaskset"]


class ParityData(vf.TaskData):  # type: ignore[misc]
    answer: str


class ParityTask(vf.Task[ParityData]):  # type: ignore[misc]
    @vf.reward  # type: ignore[untyped-decorator]
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply.strip(" .\n").lower() == self.data.answer)


class ParityTaskset(vf.Taskset[ParityTask, vf.TasksetConfig]):  # type: ignore[misc]
    def load(self) -> Iterator[ParityTask]:
        for number in range(100):
            question = f"Is {number} even or odd? Answer in one word."
            yield ParityTask(ParityData(prompt=question, answer="odd" if number % 2 else "even"))


class ChatHarness(vf.Harness[vf.HarnessConfig]):  # type: ignore[misc]
    """Asks once, in this process. The package's own harnesses install a program first, and so need a network."""

    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: ParityData
    ) -> vf.ProgramResult:
        async with AsyncOpenAI(base_url=endpoint, api_key=secret) as client:
            await client.chat.completions.create(model=ctx.model, messages=[{"role": "user", "content": data.prompt}])
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")
