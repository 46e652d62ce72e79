"""reasoning-gym's needle_haystack. With a seed and a count it prints rows; without, it is their reward."""

import json
import re
import sys

import reasoning_gym

import troupe_reward

TASK = {"name": "needle_haystack", "min_num_statements": 10, "max_num_statements": 20}
GRADER = reasoning_gym.create_dataset(**TASK)


def correct(prompt: str, response: str, label: str) -> bool:
    """The gym wants a bare name. To forgive format, it is given the first of the haystack's names in the response."""
    names = {name.lower() for name in re.findall(r"(?:^|\. |\n)([A-Z][\w'-]*) ", prompt)} - {"who"}
    words = re.findall(r"[\w'-]+", response.lower().replace("'s ", " "))
    given = next((word for word in words if word in names), "")
    return bool(GRADER.score_answer(given, {"answer": label}) == 1)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        troupe_reward.serve(correct)
    else:
        for entry in reasoning_gym.create_dataset(**TASK, seed=int(sys.argv[1]), size=int(sys.argv[2])):
            print(json.dumps({"prompt": entry["question"], "label": entry["answer"]}))
