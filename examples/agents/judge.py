"""A model as judge, through the `openai` package. The reward is its chance of saying yes rather than no."""

import math
import os
from typing import Any

import openai

import troupe_reward

QUESTION = "Is the answer below correct and clear? Say Yes or No.\n\nQuestion: {question}\n\nAnswer: {answer}"

client = openai.AsyncOpenAI(
    base_url=os.environ.get("JUDGE_URL", "http://127.0.0.1:8000/v1"), api_key=os.environ.get("JUDGE_KEY", "none")
)


async def judge(response: str, messages: list[dict[str, Any]]) -> float | None:
    try:
        verdict = await client.chat.completions.create(
            model=(await client.models.list()).data[0].id,
            messages=[{"role": "user", "content": QUESTION.format(question=messages[-1]["content"], answer=response)}],
            max_tokens=1,
            logprobs=True,
            top_logprobs=10,
        )
    except (openai.APIConnectionError, openai.RateLimitError) as error:
        raise troupe_reward.Outage(str(error)) from error
    likeliest = verdict.choices[0].logprobs.content[0].top_logprobs
    yes, no = (
        sum(math.exp(each.logprob) for each in likeliest if each.token.strip().lower() == word)
        for word in ("yes", "no")
    )
    return yes / (yes + no) if yes + no > 0 else None  # A judge that says neither abstains.


troupe_reward.serve(judge)
