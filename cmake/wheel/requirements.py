"""The wheel's requirements. LibTorch has no stable C++ interface, so it needs the release that it was built with."""

from importlib.metadata import version
from typing import Any


def dynamic_metadata(_settings: Any, _project: Any) -> dict[str, list[str]]:
    release = ".".join(version("torch").split(".")[:2])
    return {"dependencies": [f"torch=={release}.*", "cloudpickle>=2", "pyyaml>=5", "tqdm>=4"]}
