"""Choosing among the actions that are allowed, from their values."""

import numpy as np

from fogline.compiled.chance import Chance, below, uniform
from fogline.compiled.functions import routine, vectorised
from fogline.compiled.structs import Flags, Singles

_LEAST = np.float32(-3e38)


@vectorised
def best_value(values: Singles, allowed: Flags) -> np.float32:
    best = _LEAST
    for action in range(len(allowed)):
        value = values[action] if allowed[action] else _LEAST
        best = value if value > best else best
    return best


@routine
def choose(values: Singles, allowed: Flags, epsilon: float, chance: Chance) -> int:
    """With probability `epsilon` any allowed action, and else the best; ties at random."""
    enough = -np.inf if uniform(chance) < epsilon else best_value(values, allowed)
    count = 0
    for action in range(len(allowed)):
        count += allowed[action] & (not values[action] < enough)
    if not count:  # every value has diverged
        enough, count = -np.inf, allowed.sum()
    skip = below(chance, count)
    for action in range(len(allowed)):
        skip -= allowed[action] & (not values[action] < enough)
        if skip < 0:
            return action
    return -1
