"""The program's commands, as functions."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import yaml

from troupe import _process
from troupe._callables import Callables, cause_of
from troupe._progress import Progress
from troupe._run import Run
from troupe._settings import Config, config_text, with_data_stored


def train(config: Config = None, *, resume: bool = False, **sections: Any) -> Run:
    """Trains as `troupe train` does. Each keyword is a section of the config, and goes over the file `config`.

    These take short forms too: `model` a name; `data` a path, a list of dicts, a Dataset or a DataFrame; `reward` a
    function or a list; `environment` a class; `agent`, `advantage` and `loss` functions. Ctrl-C saves, and then
    raises KeyboardInterrupt. A mistake raises InputError, and a run that fails RunError.
    """
    sections = with_data_stored(sections)
    options = ["--resume"] if resume else []
    resolved = _process.run("config", config_text(config, sections, None), options)
    if resolved.status != 0 and not resolved.interrupted:
        # It has seen only the config, and a check also names what is wrong with the model and the data.
        _call("check", config, sections, as_copies=False, log=lambda line: None)
    resolved.check()
    settings = yaml.load(resolved.output, yaml.BaseLoader)
    with closing(Progress()) as progress:
        _call("train", config, sections, options, as_copies=_has_other_hosts(settings), log=progress.log)
    return Run(settings["run"]["dir"].replace("$${", "${"))


def check(config: Config = None, **sections: Any) -> str:
    """Returns the report of `troupe check`, or raises InputError with every mistake. It takes what `train` does."""
    sections = with_data_stored(sections)
    resolved = _process.run("config", config_text(config, sections, None))
    as_copies = resolved.status == 0 and _has_other_hosts(yaml.load(resolved.output, yaml.BaseLoader))
    return _call("check", config, sections, as_copies=as_copies)


def evaluate(config: Config = None, **sections: Any) -> dict[str, float]:
    """Returns the `eval/` metrics of `model` on `data.eval`. Rows that are given as `data` are evaluated on."""
    if not isinstance(sections.get("data", {}), Mapping):
        sections["data"] = {"eval": sections["data"]}
    metrics: dict[str, float] = json.loads(_call("eval", config, with_data_stored(sections), as_copies=False))
    return metrics


def _has_other_hosts(settings: Mapping[str, Any]) -> bool:
    return (settings.get("cluster") or {}).get("launcher", "inline") not in ("inline", "local")


def _call(
    command: str,
    config: Config,
    sections: Mapping[str, Any],
    options: Sequence[str] = (),
    *,
    as_copies: bool,
    log: Callable[[str], None] = lambda line: print(line, file=sys.stderr),
) -> str:
    with Callables(as_copies=as_copies) as callables:
        text = config_text(config, sections, callables)
        outcome = _process.run(command, text, options, log=log, variables=callables.variables, tasks=callables.tasks)
    outcome.check(cause_of("\n".join(outcome.errors)))
    return outcome.output
