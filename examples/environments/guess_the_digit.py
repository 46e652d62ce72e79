"""The model guesses a secret digit, and hears "+" if the secret is higher and "-" if it is lower."""

import random
from typing import Any

import troupe_environment


class GuessTheDigit:
    def __init__(self, seed: int) -> None:
        self.secret = random.Random(seed).randrange(10)  # A group shares its seed, so its episodes can be compared.
        self.guesses = 0

    def step(self, action: str) -> dict[str, Any]:
        self.guesses += 1
        digits = [int(character) for character in action if character in "0123456789"]
        if not digits:
            return {"reward": 0.0, "correct": False, "done": True}
        if digits[-1] == self.secret:
            return {"reward": 1.0 - 0.05 * (self.guesses - 1), "correct": True, "done": True}
        return {"observations": "+" if self.secret > digits[-1] else "-", "correct": False, "done": False}

    # With these two, an episode goes on from a checkpoint instead of starting again.
    def save(self) -> int:
        return self.guesses

    def load(self, guesses: int) -> None:
        self.guesses = guesses


troupe_environment.serve(GuessTheDigit)
