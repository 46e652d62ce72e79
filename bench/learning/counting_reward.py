"""The reward of counting.yaml."""

import troupe_reward


def share_right(response: str, label: str) -> float:
    wanted = [str((int(label) + place) % 10) for place in range(4)]
    return sum(given == right for given, right in zip(response, wanted, strict=False)) / len(wanted)


troupe_reward.serve(share_right)
