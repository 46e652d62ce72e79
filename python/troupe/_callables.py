"""Serves the caller's functions to the program, from this process or, for other hosts, as copies."""

import asyncio
import functools
import inspect
import os
import re
import secrets
import select
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Literal, TextIO

import troupe_agent
import troupe_environment
import troupe_relay
import troupe_reward
from troupe import _copies
from troupe._errors import InputError
from troupe._process import Tasks

Kind = Literal["reward", "environment", "agent", "advantage", "loss"]
_Serve = Callable[[TextIO, TextIO], None]


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def cause_of(message: str) -> BaseException | None:
    """The exception of a caller's function that the program's message quotes."""
    for error in reversed([*troupe_reward._recent_errors]):
        if traceback.format_exception_only(error)[-1].splitlines()[0] in message:
            return error
    return None


class Callables:
    """The program starts troupe_relay as a command, which passes its pipes here. A thread then answers on them."""

    def __init__(self, *, as_copies: bool) -> None:
        self.tasks = Tasks()
        self._as_copies = as_copies
        self._served: dict[str, _Serve] = {}
        # An abstract socket leaves no file behind, even after SIGKILL.
        self.variables = {"TROUPE_CALLER": f"troupe-{secrets.token_hex(16)}"}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("\0" + self.variables["TROUPE_CALLER"])
        self._listener.listen(socket.SOMAXCONN)

    def __enter__(self) -> "Callables":
        if troupe_reward._loop is None or not troupe_reward._loop.is_running():
            troupe_reward._loop = _running_loop()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def command(self, kind: Kind, function: Callable[..., Any], *, on_calling_thread: bool = False) -> list[str]:
        """What the config names for `function`. It changes when the function does, so a resumed run scores again."""
        try:
            serve = self._server(kind, function, on_calling_thread)
        except (TypeError, ValueError) as error:
            raise InputError(f"{kind}: {name_of(function)}: {error}") from None
        if self._as_copies:
            return [sys.executable, _copies.script_for(kind, name_of(function), function)]
        name = f"{name_of(function)}.{kind}.{_copies.fingerprint(function)}.{len(self._served)}"
        self._served[name] = serve
        return [sys.executable, "-S", "-m", "troupe_relay", name]

    def _server(self, kind: Kind, function: Callable[..., Any], on_calling_thread: bool) -> _Serve:
        if kind == "environment":
            return functools.partial(troupe_environment._serve_lines, function)
        if kind == "agent":
            return functools.partial(troupe_agent.serve_streams, function)
        if kind == "reward":
            answer = troupe_reward._answerer(function)
            serve = self._answer_on_calling_thread if on_calling_thread else troupe_reward._answer_lines
            return functools.partial(serve, answer)
        import troupe_algorithm  # It imports PyTorch.

        make = troupe_algorithm._Loss if kind == "loss" else troupe_algorithm._Advantage
        make(function)
        return lambda requests, replies: troupe_reward._answer_lines(make(function), requests, replies)

    def _answer_on_calling_thread(self, answer: Callable[[Any], Any], requests: TextIO, replies: TextIO) -> None:
        """TRL's rewards expect the main thread: math_verify, for one, sets its timeouts by signal."""
        abandoned = select.poll()
        abandoned.register(replies, select.POLLERR)

        def ask(request: Any) -> Any:
            reply: Future[Any] = Future()

            def work() -> None:
                try:
                    reply.set_result({} if abandoned.poll(0) else answer(request))
                except BaseException:
                    reply.set_result(troupe_reward._failure())

            self.tasks.put(work)
            return reply.result()

        troupe_reward._answer_lines(ask, requests, replies)

    def _accept(self) -> None:
        with suppress(OSError):  # The listener has been closed.
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, relay: socket.socket) -> None:
        # The program kills a relay whose reply is late, and closes its pipes.
        with relay, suppress(OSError):
            credentials = struct.Struct("iII")
            _, user, _ = credentials.unpack(relay.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
            if user != os.geteuid():
                return
            name, (reader, writer), _, _ = socket.recv_fds(relay, 4096, 2, socket.MSG_CMSG_CLOEXEC)
            serve = self._served.get(name.decode())
            try:
                with (
                    os.fdopen(reader, encoding="utf-8") as requests,
                    os.fdopen(writer, "w", encoding="utf-8") as replies,
                ):
                    if serve:
                        serve(requests, replies)
            finally:
                relay.send(troupe_relay.SERVED if serve else troupe_relay.UNKNOWN)


def _running_loop() -> asyncio.AbstractEventLoop:
    """One loop lasts as long as the process, since an asynchronous client is tied to the loop that first ran it."""
    loop = asyncio.new_event_loop()
    started = threading.Event()
    loop.call_soon(started.set)
    threading.Thread(target=loop.run_forever, daemon=True).start()
    started.wait()
    return loop
