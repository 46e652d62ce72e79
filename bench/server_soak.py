"""Takes many RL steps through the Tinker SDK on the built-in tiny model, and prints the server's memory and disk.

Usage: .deps/tinker/bin/python bench/server_soak.py [--steps N] [KEY=VALUE]...
Each step makes a sampling client that records its samples, and trains on half of them with stable_reinforce.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import tinker

ROOT = Path(__file__).resolve().parents[1]
PROMPT = [3, 4, 5]


def datum(sequence: Any, advantage: float) -> Any:
    tokens, name = sequence.tokens, sequence.sequence_id
    inputs = {"target_tokens": tokens, "logprobs": sequence.logprobs, "advantages": [advantage] * len(tokens)}
    plain = tinker.Datum(model_input=tinker.ModelInput.from_ints(PROMPT + tokens[:-1]), loss_fn_inputs=inputs)
    return plain.with_provenance(
        model_input=[
            tinker.PromptProvenanceSpan(sequence_id=name, length=len(PROMPT)),
            tinker.SampledProvenanceSpan(sequence_id=name, length=len(tokens) - 1),
        ],
        loss_fn_inputs=[tinker.SampledProvenanceSpan(sequence_id=name, length=len(tokens))],
    )


def step(policy: Any) -> None:
    sampler = policy.save_weights_and_get_sampling_client(record_stability_info=True).result()
    params = tinker.SamplingParams(max_tokens=4, stop=[])
    first, second, *_ = sampler.sample(tinker.ModelInput.from_ints(PROMPT), 4, params).result().sequences
    backward = policy.forward_backward([datum(first, 1.0), datum(second, -1.0)], "stable_reinforce")
    policy.optim_step(tinker.AdamParams(learning_rate=1e-5)).result()
    backward.result()


def megabytes(folder: Path) -> float:
    """Files come and go meanwhile, which du passes over."""
    listed = subprocess.run(["du", "--bytes", "--summarize", folder], capture_output=True, text=True, check=False)
    return int(listed.stdout.split()[0]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    os.environ.update(TINKER_API_KEY="tml-none", TINKER_TELEMETRY="0")
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        settings = ["model.path=builtin:tiny", f"run.dir={run}", "serve.port=0", *arguments.overrides]
        command = [ROOT / "build/troupe", "serve", ROOT / "configs/serve.yaml", *settings]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().strip()
                if not url:
                    raise SystemExit("the server did not start")
                policy = tinker.ServiceClient(base_url=url).create_lora_training_client("builtin:tiny", rank=4).result()
                start = time.monotonic()
                for number in range(1, arguments.steps + 1):
                    step(policy)
                    if number % max(arguments.steps // 10, 1) == 0:
                        memory, samplers = server.memory_info().rss / 1e6, megabytes(run / "evicted-samplers")
                        print(
                            f"step {number}: {time.monotonic() - start:.0f} s, memory {memory:.1f} MB,",
                            f"samplers on disk {samplers:.1f} MB, logs and metrics {megabytes(run) - samplers:.1f} MB",
                            flush=True,
                        )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
