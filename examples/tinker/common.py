"""What the three loops share: their arguments, the data, the reward and sampling."""

import argparse
import json
import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tinker


@dataclass(frozen=True)
class Problem:
    prompt: list[int]
    solution: str


@dataclass(frozen=True)
class Rollout:
    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]
    reward: float

    def datum(self, **tensors: list[float]) -> Any:
        return datum(self.prompt, self.tokens, **tensors)


def make_parser(description: str | None, lr: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("train", type=Path, help="Parquet or JSON Lines, with GSM8K's columns: question and answer")
    add("--eval", type=Path, help="the same, to measure accuracy on")
    add("--eval-every", type=int, default=10, help="steps")
    add("--url", default=os.environ.get("TINKER_BASE_URL", "http://127.0.0.1:8000"), help="of the server")
    add("--steps", type=int, default=100, help="optimiser steps")
    add("--batch", type=int, default=8, help="questions in a step")
    add("--max-tokens", type=int, default=256, help="of a response")
    add("--rank", type=int, default=16, help="of LoRA; 0 trains every weight")
    add("--lr", type=float, default=lr, help="AdamW's")
    add("--seed", type=int, default=0, help="of the adapter, the order of questions and sampling")
    return parser


def datum(prompt: list[int], response: list[int], **tensors: list[float]) -> Any:
    """The tensors have an entry for each token of the response, so the server computes none for the prompt."""
    inputs = {name: tinker.TensorData(data=values, dtype="float32") for name, values in tensors.items()}
    inputs["target_tokens"] = tinker.TensorData(data=response, dtype="int64")
    return tinker.Datum(model_input=tinker.ModelInput.from_ints(prompt + response[:-1]), loss_fn_inputs=inputs)


def last_number(text: str) -> float | None:
    numbers = re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", ""))
    return float(numbers[-1]) if numbers else None


def read_rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".parquet":
        import pyarrow.parquet

        return list(pyarrow.parquet.read_table(path).to_pylist())
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def report(step: int, **metrics: object) -> None:
    print(json.dumps({"step": step, **metrics}), flush=True)


class Run:
    """A policy on the server, and the problems that it learns from."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        os.environ.setdefault("TINKER_TELEMETRY", "0")
        self.arguments = arguments
        self.random = random.Random(arguments.seed)
        server = {"base_url": arguments.url, "api_key": os.environ.get("TINKER_API_KEY", "tml-none")}
        self.service = tinker.ServiceClient(**server)
        self.base_model = tinker.RestClient(**server).get_server_capabilities().result().supported_models[0].model_name
        self.policy = self.service.create_lora_training_client(
            self.base_model, arguments.rank, seed=arguments.seed
        ).result()
        self.tokenizer = self.policy.get_tokenizer()
        self.train = self.read(arguments.train)
        self.held_out = self.read(arguments.eval) if arguments.eval else []

    def close(self) -> None:
        """Frees the models at once. The server would otherwise keep them until the session times out."""
        self.service.close("success").result()

    def read(self, path: Path) -> list[Problem]:
        problems = []
        for row in read_rows(path):
            chat = [{"role": "user", "content": row["question"]}]
            text = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            problems.append(Problem(self.tokenizer.encode(text, add_special_tokens=False), row["answer"]))
        if not problems:
            raise SystemExit(f"{path} has no rows")
        return problems

    def batches(self) -> Iterator[tuple[int, list[Problem]]]:
        """Also evaluates: before the first step, every few, and after the last."""
        self.evaluate(0)
        waiting: list[Problem] = []
        for step in range(1, self.arguments.steps + 1):
            while len(waiting) < self.arguments.batch:
                waiting += self.random.sample(self.train, len(self.train))
            yield step, waiting[: self.arguments.batch]
            del waiting[: self.arguments.batch]
            if step % self.arguments.eval_every == 0 or step == self.arguments.steps:
                self.evaluate(step)

    def sample(self, problems: list[Problem], samples: int, temperature: float = 1.0) -> list[list[Rollout]]:
        """Sends every request before it waits for any, so that the server can batch them."""
        sampler = self.policy.save_weights_and_get_sampling_client().result()
        futures = []
        for problem in problems:
            seed = self.random.getrandbits(31)
            params = tinker.SamplingParams(max_tokens=self.arguments.max_tokens, temperature=temperature, seed=seed)
            futures.append(sampler.sample(tinker.ModelInput.from_ints(problem.prompt), samples, params))
        return [
            [self.score(problem, sequence) for sequence in future.result().sequences]
            for problem, future in zip(problems, futures, strict=True)
        ]

    def score(self, problem: Problem, sequence: Any) -> Rollout:
        answer = last_number(self.tokenizer.decode(sequence.tokens, skip_special_tokens=True))
        correct = answer is not None and answer == last_number(problem.solution)
        return Rollout(problem.prompt, list(sequence.tokens), list(sequence.logprobs), float(correct))

    def evaluate(self, step: int) -> None:
        if self.held_out:
            groups = self.sample(self.held_out, 1, temperature=0.0)
            report(step, accuracy=sum(group[0].reward for group in groups) / len(groups))


def update(client: Any, data: list[Any], loss: str, lr: float, config: dict[str, float] | None = None) -> float:
    """The step is sent before the backward pass has ended, and the server keeps their order."""
    backward = client.forward_backward(data, loss, config)
    step = client.optim_step(tinker.AdamParams(learning_rate=lr, eps=1e-8, grad_clip_norm=1.0))
    total = float(backward.result().metrics["loss:sum"])
    step.result()
    return total
