"""Trains on a `verifiers` environment, which `options.taskset` and `options.harness` name. It gives the rewards."""

import functools
import os
import uuid
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.utils.loaders import load_taskset, taskset_config_type

import troupe_agent


@functools.cache
def tasks_of(taskset: str) -> list[Any]:
    return list(load_taskset(taskset_config_type(taskset)(id=taskset)))


async def play(base_url: str, api_key: str, model: str, options: dict[str, str], seed: int) -> float:
    tasks = tasks_of(options["taskset"])
    task = tasks[seed % len(tasks)]  # The episodes of a group have one seed, and so one task.

    # The package reads a key only from a variable, and each episode has its own key.
    variable = f"EPISODE_KEY_{uuid.uuid4().hex}"
    os.environ[variable] = api_key
    try:
        config = vf.AgentConfig(
            model=model,
            client={"type": "eval", "base_url": base_url, "api_key_var": variable},
            harness={"id": options["harness"]},
            runtime={"type": "subprocess"},
        )
        trace = await vf.Agent(config).run(task)
    finally:
        del os.environ[variable]
    if not trace.ok:
        raise RuntimeError(trace.last_error)
    return float(trace.reward)


troupe_agent.serve(play)
