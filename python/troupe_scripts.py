"""Has Python run a reward's or an environment's scripts as they were at the run's launch, under their own paths.

Troupe puts their texts into the archive that holds this module, with a `sitecustomize` that calls `install`. Every
Python that the command starts runs this, so it imports little.
"""

# `pathlib` is slow to import.
# ruff: noqa: PTH100, PTH109, PTH118, PTH119, PTH120, PTH123
from __future__ import annotations

import io
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, TracebackType
    from typing import Any

_ARCHIVE = os.path.dirname(__file__)
_numbers: dict[str, int] = {}  # Each script's index, by its path as given and with links followed.
_file_names: set[str] = set()


def install() -> None:
    """Substitutes the archived scripts for the files in imports, in `runpy` and as the main script."""
    for place, path in enumerate(_archived("paths").split(b"\0")[:-1]):
        _numbers[os.fsdecode(path)] = place // 2
    _file_names.update(map(os.path.basename, _numbers))
    compile_file, open_file = SourceFileLoader.get_code, io.open_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        source = _kept(loader.path)
        return compile_file(loader, name) if source is None else _compile(source, loader.path)

    def open_code(path: str) -> Any:
        source = _kept(path)
        return open_file(path) if source is None else io.BytesIO(source)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]
    io.open_code = open_code
    sys.meta_path.append(_RemovedModules())

    script = sys.argv[0]
    if (source := _kept(script)) is not None:
        if source != _on_disk(script):
            # Python opens its main script by itself, so it is started again without one.
            flags = getattr(sys, "orig_argv", [])[1 : -len(sys.argv)]
            run = "__import__('troupe_scripts').run_main()"
            os.execv(sys.executable, [sys.executable, *flags, "-c", run, *sys.argv])
        for name in (script, os.path.join(os.getcwd(), script)):
            _quote_in_tracebacks(source, name)
    _run_shadowed_sitecustomize()


def run_main() -> None:
    """Does what `python SCRIPT` would, with the script's text from the launch."""
    del sys.argv[0]
    script = os.path.abspath(sys.argv[0])
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    names = vars(sys.modules["__main__"])
    names["__file__"] = script
    exec(_compile(_kept(script) or b"", script), names)


class _RemovedModules:
    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None, /) -> ModuleSpec | None:
        last = name.rpartition(".")[2]
        for folder in path or sys.path:
            for file in (os.path.join(folder, last, "__init__.py"), os.path.join(folder, last + ".py")):
                if _kept(file) is not None:
                    from importlib.util import spec_from_file_location

                    return spec_from_file_location(name, file)
        return None


def _archived(name: str) -> bytes:
    loader: Any = __spec__.loader
    return bytes(loader.get_data(f"{_ARCHIVE}/troupe-scripts/{name}"))


def _kept(path: str) -> bytes | None:
    if os.path.basename(path) not in _file_names:
        return None
    number = _numbers.get(os.path.abspath(path), _numbers.get(os.path.realpath(path)))
    return None if number is None else _archived(str(number))


def _on_disk(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _compile(source: bytes, path: str) -> CodeType:
    _quote_in_tracebacks(source, path)
    return compile(source, path, "exec", dont_inherit=True)


def _quote_in_tracebacks(source: bytes, path: str) -> None:
    import linecache
    from importlib.util import decode_source

    linecache.cache[path] = (len(source), None, io.StringIO(decode_source(source)).readlines(), path)
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _print_exception


def _print_exception(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    """Python's own hook would quote the files as they are now."""
    import traceback

    while frames is not None and frames.tb_frame.f_code.co_filename in ("<string>", __file__):
        frames = frames.tb_next
    traceback.print_exception(kind, error, frames)


def _run_shadowed_sitecustomize() -> None:
    # The archive is on the path twice, by two names.
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if not entry.startswith("/proc/")])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
