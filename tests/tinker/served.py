"""A real server, the ways to reach it, and what PyTorch says that it should compute."""

import functools
import inspect
import json
import random
import socket
import subprocess
import time

import httpx
import tinker
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from programs import TROUPE
from tiny_models import VOCABULARY

PATIENCE = 120


def ready(value):
    """Newer SDKs give futures where older ones gave clients."""
    return value.result() if hasattr(value, "result") else value


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Server:
    def __init__(self, model, folder, *overrides):
        self.model, self.run, self.log = str(model), folder / "run", folder / "server.log"
        config = folder / "serve.yaml"
        config.write_text(json.dumps({"run": {"dir": "run"}, "model": {"path": self.model}, "serve": {"port": 0}}))
        with self.log.open("a") as log:
            command = [TROUPE, "serve", config, *overrides]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.log.read_text()
        self.http = httpx.Client(base_url=self.url + "/api/v1/", timeout=PATIENCE, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @functools.cached_property
    def service(self):
        return tinker.ServiceClient(base_url=self.url)

    def trainer(self, rank=0, **options):
        return ready(self.service.create_lora_training_client(self.model, rank=rank, **options))

    def critic(self, rank=0):
        """As SkyRL's PPO client makes one."""
        holder = self.service.holder
        number = holder.get_training_client_id()
        made = self.create(holder.get_session_id(), number, model_role="critic", lora_config={"rank": rank, "seed": 42})
        newer = {}
        if "info" in inspect.signature(tinker.TrainingClient).parameters:
            newer["info"] = tinker.types.GetInfoResponse(**self.post("get_info", model_id=made))
        return tinker.TrainingClient(holder, number, made, **newer)

    def post(self, route, **body):
        response = self.http.post(route, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def result(self, future):
        return self.post("retrieve_future", request_id=future["request_id"])

    def create(self, session=None, number=0, **fields):
        session = session or self.post("create_session")["session_id"]
        future = self.post("create_model", session_id=session, model_seq_id=number, base_model=self.model, **fields)
        result = self.result(future)
        assert result.get("type") == "create_model", result
        return result["model_id"]

    def folder(self, path):
        return self.run / "models" / path.removeprefix("tinker://").replace(":", "-")

    def gradient(self, client, prefix=""):
        """Without momentum, Adam's first moment is the gradient. This ends the step, and changes no weight."""
        client.optim_step(tinker.AdamParams(learning_rate=0.0, beta1=0.0))
        path = client.save_state("gradient", overwrite=True).result().path
        return load_file(self.folder(path) / prefix / "optimizer/first_moments.safetensors")

    def troupe(self, command, *arguments):
        done = subprocess.run([TROUPE, command, self.run, *arguments], capture_output=True, text=True, check=False)
        return done.stdout + done.stderr


def connect(server):
    url = httpx.URL(server.url)
    return socket.create_connection((url.host, url.port))


def datum(tokens, targets, **tensors):
    inputs = {name: tinker.TensorData(data=list(values), dtype="float32") for name, values in tensors.items()}
    inputs["target_tokens"] = tinker.TensorData(data=list(targets), dtype="int64")
    return tinker.Datum(model_input=tinker.ModelInput.from_ints(list(tokens)), loss_fn_inputs=inputs)


def random_tokens(chance, count):
    return [chance.randrange(VOCABULARY) for _ in range(count)]


def text_data(seed, count=4, longest=20):
    chance = random.Random(seed)
    texts = [random_tokens(chance, chance.randint(2, longest)) for _ in range(count)]
    return [datum(text[:-1], text[1:], weights=[chance.uniform(-1, 2) for _ in text[1:]]) for text in texts]


def tensor(given, name):
    return torch.tensor(given.loss_fn_inputs[name].data)


def reference(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def all_logprobs(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def logprobs(model, given):
    targets = tensor(given, "target_tokens")
    return all_logprobs(model, given.model_input.to_ints())[-len(targets) :].gather(1, targets[:, None])[:, 0]


def cross_entropy(model, data):
    return -sum((tensor(given, "weights") * logprobs(model, given)).sum() for given in data)


def outputs(result, name="logprobs"):
    return [torch.tensor(output[name].data) for output in result.loss_fn_outputs]


def gradient_of(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


def assert_close(ours, theirs, tolerance=1e-4):
    for own, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(torch.as_tensor(own), torch.as_tensor(other).detach(), atol=tolerance, rtol=0)


def assert_same_gradient(ours, theirs):
    assert ours.keys() == theirs.keys()
    whole = torch.stack([part.norm() for part in theirs.values()]).norm()
    assert whole > 0
    for name, part in theirs.items():
        assert (ours[name] - part).norm() <= 1e-4 * part.norm() + 1e-6 * whole, name


def train(client, seeds, lr=1e-2):
    for seed in seeds:
        client.forward_backward(text_data(seed), "cross_entropy")
        client.optim_step(tinker.AdamParams(learning_rate=lr)).result()


def probe(client):
    return outputs(client.forward(text_data(99), "cross_entropy").result())


def prompt_logprobs(sampler, tokens):
    return sampler.compute_logprobs(tinker.ModelInput.from_ints(tokens)).result()[1:]
