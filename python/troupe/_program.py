"""Finds the native program, and the PyTorch whose libraries it loads."""

import functools
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

from troupe._errors import InputError

_PACKAGE = Path(__file__).parent
_NATIVE = _PACKAGE / "native"


@functools.cache
def find() -> Path:
    """The wheel's program, or in a checkout the one that the scripts build."""
    if _NATIVE.is_dir():
        _check_torch()
        return _NATIVE / "bin/troupe"
    program = _PACKAGE.parents[1] / "build/troupe"
    if not program.is_file():
        raise InputError(f"{program} is not built; run scripts/run --version, or install the wheel")
    return program


def environment() -> dict[str, str]:
    variables = {"TROUPE_PYTHON": sys.executable, **os.environ}
    if _NATIVE.is_dir() and (site := _torch_folder().parent) != _PACKAGE.parent:
        # The program itself looks only beside the package, and this PyTorch is in another environment.
        folders = [site / "torch/lib", *site.glob("nvidia/*/lib"), variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(str(folder) for folder in folders if folder)
    return variables


def _torch_folder() -> Path:
    """It is not imported, which would take seconds."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise InputError(f"PyTorch is not installed; {_remedy()}")
    return Path(spec.origin).parent


def _build_of(version_file: Path) -> str:
    """What decides whether the program can load a PyTorch's libraries."""
    fields = run_path(str(version_file))
    release = ".".join(fields["__version__"].split(".")[:2])
    return f"{release} for CUDA {fields['cuda'].split('.')[0]}" if fields["cuda"] else f"{release} without CUDA"


def _remedy() -> str:
    built_for = _build_of(_NATIVE / "torch_version.py")
    return f"this Troupe needs PyTorch {built_for}: pip install --force-reinstall 'torch=={built_for.split()[0]}.*'"


def _check_torch() -> None:
    installed = _build_of(_torch_folder() / "version.py")
    if installed != _build_of(_NATIVE / "torch_version.py"):
        raise InputError(
            f"PyTorch {installed} is installed, and {_remedy()}. To keep yours, build a wheel for it with scripts/wheel"
        )
