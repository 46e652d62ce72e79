"""The reward is reasoning-gym's own score. The verdict, which gives the accuracy, forgives the format."""

import re

import reasoning_gym

import troupe_reward

their_score = reasoning_gym.get_score_answer_fn("word_sequence_reversal")


def words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", text.lower())) + " "


def score(response: str, label: str) -> dict[str, float | str]:
    return {
        "reward": their_score(response.strip(), {"answer": label}),
        "verdict": "correct" if words(label) in words(response) else "wrong",
    }


troupe_reward.serve(score)
