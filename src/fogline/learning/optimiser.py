"""Adam, and plain gradient descent, a block of weights at a time."""

from typing import Any

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.lanes import over_root, padded
from fogline.compiled.structs import Singles, Struct

_KEEP_MEAN, _TAKE_MEAN = np.float32(0.9), np.float32(0.1)
_KEEP_SQUARE, _TAKE_SQUARE = np.float32(0.999), np.float32(0.001)
# Adam's epsilon, 1e-8, goes under the root. There, and with a nudge to the mean that is far too
# small to move a weight, it keeps both from decaying into subnormal numbers, which are slow.
_EPSILON_SQUARED, _NUDGE = np.float32(1e-16), np.float32(1e-25)


class Optimiser(Struct):
    is_adam: bool
    step_size: float
    half_life: float  # the steps after which the step size has halved; it falls as 1/steps
    steps: int = 0
    pace: Singles  # of the current step
    mean: Singles
    square: Singles


def new_optimiser(name: str, step_size: float, half_life: float, size: int) -> Optimiser:
    return Optimiser(
        is_adam=name == "adam",
        step_size=step_size,
        half_life=half_life,
        pace=np.zeros(1, np.float32),
        mean=padded(np.zeros(size, np.float32)),
        square=padded(np.zeros(size, np.float32)),
    )


@helper
def begin_step(optimiser: Optimiser) -> None:
    pace = optimiser.step_size / (1 + optimiser.steps / optimiser.half_life)
    optimiser.steps += 1
    unbias = np.sqrt(1 - 0.999**optimiser.steps) / (1 - 0.9**optimiser.steps)
    optimiser.pace[0] = pace * unbias if optimiser.is_adam else pace


@helper
def update(optimiser: Optimiser, weights: Singles, at: Any, slopes: Any) -> None:
    """Move one block of weights against their slopes."""
    if optimiser.is_adam:
        mean = optimiser.mean[at] * _KEEP_MEAN + (slopes * _TAKE_MEAN + _NUDGE)
        square = optimiser.square[at] * _KEEP_SQUARE
        square = square + (slopes * slopes + _EPSILON_SQUARED) * _TAKE_SQUARE
        optimiser.mean[at], optimiser.square[at] = mean, square
        slopes = over_root(mean, square)
    weights[at] = weights[at] - slopes * optimiser.pace[0]
