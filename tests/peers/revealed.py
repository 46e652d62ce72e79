"""Reads a run's gradient back from how its weights moved."""

# The rate is large so that the move is not lost in the weight's rounding.
RATE = 100.0


def revealing_optimiser(rate):
    """With betas of 0 and an epsilon of 1, AdamW moves a weight by -rate * g / (|g| + 1)."""
    return [f"policy.lr={rate}", "policy.betas=[0, 0]", "policy.eps=1", "policy.grad_clip=0"]


REVEALING_OPTIMISER = revealing_optimiser(RATE)


def revealed_gradients(before, after, rate=RATE):
    moved = dict(after.named_parameters())
    updates = {name: (weight.double() - moved[name].double()) / rate for name, weight in before.named_parameters()}
    return {name: (update / (1 - update.abs())).float().detach() for name, update in updates.items()}
