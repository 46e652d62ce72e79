"""Times CTranslate2's generator, with the prompt computed once."""

import json
import sys

import ctranslate2
from tokenizers import Tokenizer

from workers.timing import report_warm_time


def main() -> None:
    job = json.load(sys.stdin)
    generator = ctranslate2.Generator(job["converted"], compute_type=job["type"], intra_threads=job["threads"])
    tokenizer = Tokenizer.from_file(job["model"] + "/tokenizer.json")
    *shared, last = map(tokenizer.id_to_token, job["prompt"])

    def sample(new_tokens: int) -> int:
        results = generator.generate_batch(
            [[last]] * job["sequences"],
            static_prompt=shared,
            cache_static_prompt=False,
            include_prompt_in_result=False,
            sampling_topk=0,
            min_length=new_tokens,
            max_length=new_tokens,
        )
        return sum(len(result.sequences_ids[0]) for result in results)

    report_warm_time(sample, job["new_tokens"])


if __name__ == "__main__":
    main()
