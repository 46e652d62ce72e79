"""Turns one Python function into an `agent` environment. Troupe puts this module on the command's PYTHONPATH.

    import openai
    import troupe_agent

    async def play(base_url: str, api_key: str, model: str, messages: list, label: str) -> bool:
        client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key)
        reply = await client.chat.completions.create(model=model, messages=messages)
        return label in reply.choices[0].message.content

    troupe_agent.serve(play)

The function plays one episode, and is given what its parameters name: any of `base_url`, `api_key`, `model`, `prompt`,
`messages`, `label`, `columns`, `options`, `seed`, `sample`, `max_turns` and the names of the row's other columns. It
needs Python 3.8 or later.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import json
import threading
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from troupe_reward import _as_score, _failure, _named, _needed_columns, _take_standard_streams

__all__ = ["serve", "serve_streams"]

_OF_THE_ROW = ("prompt", "messages", "label", "columns")
_GIVEN = ("base_url", "api_key", "model", *_OF_THE_ROW, "options", "seed", "sample", "max_turns")


def serve(play: Callable[..., object]) -> None:
    """Plays Troupe's episodes with `play` until the run ends.

    An `async` function plays them all on one event loop, and any other gets a thread for each. It returns a reward, in
    any of the forms that `troupe_reward.serve` takes. An exception fails its own episode, and is reported to Troupe.
    """
    serve_streams(play, *_take_standard_streams())


def serve_streams(play: Callable[..., object], requests: Iterable[str], replies: TextIO) -> None:
    """As `serve`, for any two streams of lines. It returns when `requests` ends, and cancels what is unfinished.

    It runs an event loop of its own, on any thread that has none running.
    """
    asyncio.run(_Player(play, replies).run(requests))


class _Player:
    def __init__(self, play: Callable[..., object], replies: TextIO) -> None:
        self._play = play
        self._parameters = inspect.signature(play).parameters
        self._replies = replies
        self._episodes: dict[int, asyncio.Task[None]] = {}

    async def run(self, requests: Iterable[str]) -> None:
        loop = asyncio.get_running_loop()

        def read() -> None:
            with contextlib.suppress(ConnectionError):
                for line in requests:
                    loop.call_soon_threadsafe(self._take, json.loads(line))

        await _in_thread(read)
        self._episodes.clear()  # Nobody is left to answer.

    def _take(self, request: dict[str, Any]) -> None:
        if request["call"] == "describe":
            self._write({"columns": _needed_columns(self._parameters, _GIVEN)})
        elif request["call"] == "play":
            episode = self._episodes[request["id"]] = asyncio.ensure_future(self._episode(request))
            # A task that is cancelled before it starts never runs at all.
            episode.add_done_callback(lambda _: self._answer(request["id"], {"error": "it was cancelled"}))
        elif request["id"] in self._episodes:
            self._episodes[request["id"]].cancel()

    async def _episode(self, request: dict[str, Any]) -> None:
        try:
            arguments = _named(self._parameters, {**request["columns"], **{name: request[name] for name in _GIVEN}})
            if inspect.iscoroutinefunction(self._play):
                result = self._play(**arguments)
            else:
                result = await _in_thread(lambda: self._play(**arguments))
            reply = _as_score(await result if inspect.isawaitable(result) else result)
        except BaseException:  # A tool may call sys.exit(), which must not end the other episodes.
            reply = _failure()
        self._answer(request["id"], reply)

    def _answer(self, episode: int, reply: dict[str, Any]) -> None:
        if self._episodes.pop(episode, None) is not None:
            self._write({"id": episode, **reply})

    def _write(self, reply: dict[str, Any]) -> None:
        with contextlib.suppress(ConnectionError):  # The run has ended.
            self._replies.write("\n" + json.dumps(reply) + "\n")  # An earlier print may have left its line unfinished.
            self._replies.flush()


async def _in_thread(function: Callable[[], Any]) -> Any:
    """An executor would limit the episodes at once, and wait at exit for one that hangs."""
    outcome: concurrent.futures.Future[tuple[Any, BaseException | None]] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result((function(), None))
        except BaseException as error:
            outcome.set_result((None, error))

    threading.Thread(target=call, daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error is not None:
        raise error
    return result
