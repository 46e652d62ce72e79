"""Measures what an agent's episodes cost: prefill, training, the time of a call, and memory.

Usage: .deps/peers/bin/python bench/agent_costs.py [prefill | training | call | memory]... [--layers N]
It needs the programs and environments of `bench/run --help` and `scripts/test --peers`.
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[1]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE = "The troupe plays in a new town each week, and every actor must know all the parts. "


def prepare(folder: Path) -> None:
    """Writes a run whose model has SmolLM2's tokenizer and next to no weights, so that the rest is what is measured."""
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 16, "num_hidden_layers": 1}
    shape = AutoConfig.from_pretrained(SMOLLM2, **sizes, num_attention_heads=1, num_key_value_heads=1)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(shape, dtype=torch.float32).save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    (folder / "rows.jsonl").write_text(json.dumps({"prompt": "Answer each question."}) + "\n")
    command = [str(ROOT / ".deps/agents/bin/python"), str(ROOT / "bench/workers/play_agent.py")]
    config = {
        "run": {"steps": 1, "log_samples": "tokens"},
        "model": {"path": str(folder / "model")},
        "data": {"train": "rows.jsonl", "system_prompt": tokenizer.decode(tokenizer.encode(SENTENCE * 100)[:1000])},
        "environment": {"kind": "agent", "command": command, "timeout_seconds": 600},
        "rollout": {"prompts_per_step": 1, "samples_per_prompt": 8, "max_staleness": 0, "ignore_eos": True},
    }
    (folder / "config.yaml").write_text(json.dumps(config))


def train(folder: Path, *overrides: str) -> dict[str, Any]:
    """The step's metrics, its `branches`, and the `peaks` of Troupe's memory and of that with the agent's."""
    run = Path(tempfile.mkdtemp(dir=folder)) / "run"
    command = [str(ROOT / "build/troupe"), "train", str(folder / "config.yaml"), f"run.dir={run}", *overrides]
    peaks = (0, 0)
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = [each.memory_info().rss for each in [process, *process.children(recursive=True)]]
                peaks = (max(peaks[0], sizes[0]), max(peaks[1], sum(sizes)))
            time.sleep(0.2)
    (metrics,) = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    with (run / "samples.jsonl").open() as lines:
        branches = [branch for line in lines for branch in json.loads(line)["branches"]]
    return {**metrics, "branches": branches, "peaks": peaks}


def measure(name: str, folder: Path, layers: int) -> str:
    eight = "environment.options={together: 8}"
    if name == "prefill":
        cached, plain = (
            train(folder, eight, f"generator.prefix_cache={on}")["tokens/prefilled"] for on in (True, False)
        )
        return f"{cached:.0f} tokens with the cache and {plain:.0f} without: {plain / cached:.1f}x fewer"
    if name == "training":
        config = AutoConfig.from_pretrained(SMOLLM2, num_hidden_layers=layers).to_dict()
        job = json.dumps({"config": config, "branches": train(folder, eight)["branches"]})
        seconds = json.loads(subprocess.check_output([ROOT / "build/bench/tree_rate"], input=job, text=True))
        tree, apart = seconds["tree"], seconds["apart"]
        return f"{tree:.1f} s as a tree and {apart:.1f} s as a sample a turn: {apart / tree:.1f}x faster"
    if name == "call":
        one_by_one = ["environment.concurrency=1", "rollout.samples_per_prompt=64"]
        kept, changed = (
            train(folder, *one_by_one, f"environment.options={{history: {history}}}")["episode/call_ms"]
            for history in ("kept", "changed")
        )
        return f"{kept:.2f} ms if it continues a branch and {changed:.2f} ms if it starts one"
    many = ["environment.concurrency=512", "rollout.prompts_per_step=64"]
    runs = {
        "8 episodes": [eight],
        "512": [*many, "environment.options={together: 512}"],
        "512 that share a connection pool": [*many, "environment.options={together: 512, pool: shared}"],
    }
    peaks = {title: train(folder, *overrides)["peaks"] for title, overrides in runs.items()}
    return "; ".join(
        f"{title}: {own / 1e9:.2f} GB, or {both / 1e9:.2f} with the agent" for title, (own, both) in peaks.items()
    )


def main() -> None:
    names = ["prefill", "training", "call", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=names)
    parser.add_argument("--layers", type=int, default=30, help="of the model that is trained (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for name in arguments.names or names:
            print(f"{name}: {measure(name, Path(folder), arguments.layers)}", flush=True)


if __name__ == "__main__":
    main()
