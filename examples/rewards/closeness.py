"""Gives a digit more reward the nearer it is to the label."""

import troupe_reward


def score(response: str, label: str) -> dict[str, float]:
    if not response.isascii() or not response.isdigit():
        return {"reward": 0.0, "is_digit": 0.0}
    return {"reward": 1.0 / (1 + abs(int(response) - int(label))), "is_digit": 1.0}


troupe_reward.serve(score)
