"""Pickles functions by value: to run them on other hosts, and to see whether one has changed."""

import base64
import hashlib
import io
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from troupe import _cache
from troupe._errors import InputError

_MAX_BYTES = 8 << 20
_SERVED_BY = {
    "reward": "troupe_reward.serve",
    "environment": "troupe_environment.serve",
    "agent": "troupe_agent.serve",
    "advantage": "troupe_algorithm.serve_advantage",
    "loss": "troupe_algorithm.serve_loss",
}


class _Bounded(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_BYTES:
            raise ValueError(f"with what it refers to, it takes over {_MAX_BYTES >> 20} MiB")
        return super().write(data)


def fingerprint(function: Any) -> str:
    """A function that cannot be pickled always counts as changed."""
    try:
        return hashlib.sha256(_pickled(function)).hexdigest()[:12]
    except Exception:
        return secrets.token_hex(6)


def script_for(kind: str, name: str, function: Any) -> str:
    """The path of a script that serves a copy of `function`."""
    try:
        pickled = base64.b64encode(_pickled(function))
    except Exception as error:
        raise InputError(
            f"{kind}: {name} cannot be copied to the cluster's hosts ({error}); make what it needs inside it, on first"
            " use, or give a script as its command"
        ) from error
    serve = _SERVED_BY[kind]
    text = (
        f"import base64, pickle\nimport {serve.split('.')[0]}\n{serve}(pickle.loads(base64.b64decode({pickled!r})))\n"
    )
    return _cache.store(kind, ".py", lambda file: file.write(text.encode()))


def _pickled(function: Any) -> bytes:
    buffer = _Bounded()
    with _own_modules_by_value():
        cloudpickle.dump(function, buffer)
    return buffer.getvalue()


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Another host has the installed packages, but not the caller's own files."""
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if (file := str(getattr(module, "__dict__", {}).get("__file__"))).endswith(".py")
        and not file.startswith(installed)
        and name == module.__name__
        and name not in registered
        and name.partition(".")[0].partition("_")[0] != "troupe"
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
