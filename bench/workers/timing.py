import json
import time
from collections.abc import Callable


def report_warm_time(sample: Callable[[int], int], new_tokens: int) -> None:
    """`sample` draws that many tokens for each sequence, and returns how many it drew in all."""
    sample(4)
    start = time.perf_counter()
    tokens = sample(new_tokens)
    print(json.dumps({"seconds": time.perf_counter() - start, "tokens": tokens}))
