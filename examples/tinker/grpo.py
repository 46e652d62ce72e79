"""GRPO: each response is compared with the others to its question."""

from statistics import mean, stdev

from common import Run, make_parser, report, update


def main() -> None:
    parser = make_parser(__doc__, lr=4e-5)
    parser.add_argument("--samples", type=int, default=8, help="responses to each question, at least 2")
    arguments = parser.parse_args()
    run = Run(arguments)
    for step, problems in run.batches():
        groups = run.sample(problems, arguments.samples)
        rollouts = [rollout for group in groups for rollout in group]
        tokens = sum(len(rollout.tokens) for rollout in rollouts)
        data = []
        for group in groups:
            rewards = [rollout.reward for rollout in group]
            for rollout in group if stdev(rewards) > 0 else []:
                advantage = (rollout.reward - mean(rewards)) / stdev(rewards) / tokens
                data.append(rollout.datum(logprobs=rollout.logprobs, advantages=[advantage] * len(rollout.tokens)))
        if data:
            update(run.policy, data, "ppo", arguments.lr)
        report(step, reward=mean(rollout.reward for rollout in rollouts))
    report(arguments.steps, checkpoint=run.policy.save_state("final").result().path)
    run.close()


if __name__ == "__main__":
    main()
