"""Synchronous GRPO through the Tinker SDK, with datums as tinker-cookbook makes them: a tensor entry for each token."""

import json
import os
import sys
import time
from statistics import mean, stdev
from typing import Any

import tinker


def group_data(prompt: list[int], sequences: list[Any], rewards: list[float], tokens: int) -> list[Any]:
    data = []
    blank = [0.0] * (len(prompt) - 1)
    for sequence, reward in zip(sequences, rewards, strict=True):
        if reward == mean(rewards):
            continue  # As the native loop skips a response without an advantage.
        advantage = (reward - mean(rewards)) / stdev(rewards) / tokens
        whole = prompt + sequence.tokens
        inputs = {
            "target_tokens": tinker.TensorData(data=whole[1:], dtype="int64"),
            "logprobs": tinker.TensorData(data=blank + sequence.logprobs, dtype="float32"),
            "advantages": tinker.TensorData(data=blank + [advantage] * len(sequence.tokens), dtype="float32"),
        }
        data.append(tinker.Datum(model_input=tinker.ModelInput.from_ints(whole[:-1]), loss_fn_inputs=inputs))
    return data


def main() -> None:
    request = json.load(sys.stdin)
    service = tinker.ServiceClient(base_url=os.environ["TINKER_BASE_URL"])
    policy = service.create_lora_training_client(request["model"], rank=0).result()
    tokenizer = policy.get_tokenizer()
    chats = [[{"role": "user", "content": question}] for question in request["questions"]]
    texts = [tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False) for chat in chats]
    prompts = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    params = tinker.SamplingParams(max_tokens=request["new_tokens"], stop=[])
    seconds, sampling, counts = [], [], []
    for first in range(0, len(prompts), request["prompts"]):
        start = time.perf_counter()
        batch = prompts[first : first + request["prompts"]]
        sampler = policy.save_weights_and_get_sampling_client().result()
        futures = [sampler.sample(tinker.ModelInput.from_ints(prompt), request["samples"], params) for prompt in batch]
        groups = [future.result().sequences for future in futures]
        sampling.append(time.perf_counter() - start)
        tokens = sum(len(sequence.tokens) for group in groups for sequence in group)
        data = []
        for prompt, group in zip(batch, groups, strict=True):
            lengths = [len(tokenizer.decode(sequence.tokens, skip_special_tokens=True)) for sequence in group]
            data += group_data(prompt, group, [-abs(length - request["target"]) for length in lengths], tokens)
        backward = policy.forward_backward(data, "ppo")
        policy.optim_step(tinker.AdamParams(learning_rate=1e-6, beta2=0.999, eps=1e-8, grad_clip_norm=1.0)).result()
        backward.result()
        seconds.append(time.perf_counter() - start)
        counts.append(tokens)
    print(json.dumps({"seconds": seconds, "sampling_seconds": sampling, "tokens": counts}))


if __name__ == "__main__":
    main()
