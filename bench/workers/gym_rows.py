"""Prints one of reasoning-gym's tasks as rows for training, and held-out rows that are not among them."""

import json
import sys

import reasoning_gym

TRAINING_ROWS = 8000


def main() -> None:
    request = json.load(sys.stdin)
    count = request["held_out"]
    entries = reasoning_gym.create_dataset(request["task"], seed=0, size=count + TRAINING_ROWS, **request["options"])
    rows = [{"prompt": entry["question"], "label": entry["answer"]} for entry in entries]
    unseen = {row["prompt"] for row in rows[:count]}
    print(json.dumps({"eval": rows[:count], "train": [row for row in rows[count:] if row["prompt"] not in unseen]}))


if __name__ == "__main__":
    main()
