"""PPO with a critic and generalised advantage estimation."""

import json
import os
import urllib.error
import urllib.request
from statistics import mean, pstdev
from typing import Any

import tinker

from common import Run, make_parser, report, update


def create_critic(service: Any, url: str, base_model: str, rank: int) -> Any:
    """The SDK has no word for a critic, so it is created by hand. The client is then an ordinary one."""

    def post(route: str, **body: object) -> Any:
        headers = {"Content-Type": "application/json", "X-API-Key": os.environ.get("TINKER_API_KEY", "")}
        request = urllib.request.Request(f"{url}/api/v1/{route}", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    number = service.holder.get_training_client_id()
    future = post(
        "create_model",
        session_id=service.holder.get_session_id(),
        model_seq_id=number,
        base_model=base_model,
        model_role="critic",
        lora_config={"rank": rank},
    )
    while True:
        try:
            result = post("retrieve_future", **future)
            break
        except urllib.error.HTTPError as error:
            if error.code != 408:  # Which means "not yet".
                raise
    if "error" in result:
        raise SystemExit(result["error"])
    info = tinker.types.GetInfoResponse(**post("get_info", model_id=result["model_id"]))
    return tinker.TrainingClient(service.holder, number, result["model_id"], info=info)


def gae(reward: float, values: list[float], gamma: float, lam: float) -> list[float]:
    """The reward is earned by the last token."""
    advantages = []
    following, advantage = reward, 0.0
    for value in reversed(values):
        advantage = following - value + gamma * lam * advantage
        advantages.append(advantage)
        following = gamma * value
    return advantages[::-1]


def main() -> None:
    parser = make_parser(__doc__, lr=4e-5)
    add = parser.add_argument
    add("--samples", type=int, default=4, help="responses to each question")
    add("--critic-lr", type=float, default=2e-4, help="AdamW's")
    add("--gamma", type=float, default=1.0, help="the discount")
    add("--lam", type=float, default=0.95, help="1 trusts rewards, 0 the critic")
    add("--epochs", type=int, default=1, help="updates on each step's responses")
    add("--save-every", type=int, default=20, help="steps")
    arguments = parser.parse_args()
    run = Run(arguments)
    critic = create_critic(run.service, arguments.url, run.base_model, arguments.rank)

    for step, problems in run.batches():
        rollouts = [rollout for group in run.sample(problems, arguments.samples) for rollout in group]
        outputs = critic.forward([rollout.datum() for rollout in rollouts], "ppo").result().loss_fn_outputs
        values = [output["values"].tolist() for output in outputs]
        advantages = [gae(r.reward, v, arguments.gamma, arguments.lam) for r, v in zip(rollouts, values, strict=True)]
        flat = [advantage for each in advantages for advantage in each]
        centre, scale = mean(flat), (pstdev(flat) + 1e-8) * len(flat)

        for_critic, for_policy = [], []
        for rollout, old, each in zip(rollouts, values, advantages, strict=True):
            for_critic.append(rollout.datum(values=old, returns=[v + a for v, a in zip(old, each, strict=True)]))
            whitened = [(advantage - centre) / scale for advantage in each]
            for_policy.append(rollout.datum(logprobs=rollout.logprobs, advantages=whitened))
        for _ in range(arguments.epochs):
            value_loss = update(critic, for_critic, "ppo", arguments.critic_lr, {"value_clip": 0.5})
            update(run.policy, for_policy, "ppo", arguments.lr)
        report(step, reward=mean(rollout.reward for rollout in rollouts), value_loss=value_loss / len(rollouts))

        if step % arguments.save_every == 0 or step == arguments.steps:
            saves = [client.save_state(f"step-{step}") for client in (run.policy, critic)]
            report(step, checkpoint=saves[0].result().path, critic_checkpoint=saves[1].result().path)
    run.close()


if __name__ == "__main__":
    main()
