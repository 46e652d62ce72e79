"""Supervised fine-tuning on worked answers."""

from common import Run, datum, make_parser, report, update


def main() -> None:
    arguments = make_parser(__doc__, lr=2e-4).parse_args()
    run = Run(arguments)
    for step, problems in run.batches():
        end = [run.tokenizer.eos_token_id]
        answers = [run.tokenizer.encode(problem.solution, add_special_tokens=False) + end for problem in problems]
        share = 1 / sum(map(len, answers))  # The server sums, so this makes the loss a mean.
        data = [
            datum(problem.prompt, answer, weights=[share] * len(answer))
            for problem, answer in zip(problems, answers, strict=True)
        ]
        report(step, loss=update(run.policy, data, "cross_entropy", arguments.lr))
    report(arguments.steps, checkpoint=run.policy.save_state("final").result().path)
    run.close()


if __name__ == "__main__":
    main()
