"""Adam, and plain gradient descent."""

import numpy as np

from fogline.compiled.functions import vectorised
from fogline.compiled.lanes import padded
from fogline.compiled.structs import Singles, Struct

_KEEP_MEAN, _KEEP_SQUARE = np.float32(0.9), np.float32(0.999)
_ONE, _ZERO = np.float32(1), np.float32(0)
_EPSILON_SQUARED = np.float32(1e-16)
_NEGLIGIBLE = np.float32(1e-16)  # smaller means would decay into subnormals, which are slow


class Optimiser(Struct):
    is_adam: bool
    step_size: float
    half_life: float  # the steps after which the step size has halved; it falls as 1/steps
    steps: int = 0
    mean: Singles
    square: Singles


def new_optimiser(name: str, step_size: float, half_life: float, size: int) -> Optimiser:
    mean, square = (padded(np.zeros(size, np.float32)) for _ in range(2))
    return Optimiser(is_adam=name == "adam", step_size=step_size, half_life=half_life, mean=mean, square=square)


@vectorised
def step(optimiser: Optimiser, weights: Singles, gradient: Singles) -> None:
    """Move the weights against the gradient, and set the gradient to zero."""
    optimiser.steps += 1
    pace = optimiser.step_size / (1 + optimiser.steps / optimiser.half_life)
    if not optimiser.is_adam:
        for at in range(len(weights)):
            weights[at] -= np.float32(pace) * gradient[at]
            gradient[at] = _ZERO
        return
    unbias = np.sqrt(1 - 0.999**optimiser.steps) / (1 - 0.9**optimiser.steps)
    size, means, squares = np.float32(pace * unbias), optimiser.mean, optimiser.square
    for at in range(len(weights)):
        slope, gradient[at] = gradient[at], _ZERO
        mean = _KEEP_MEAN * means[at] + (_ONE - _KEEP_MEAN) * slope
        # Epsilon goes under the root, where it also keeps the square from becoming subnormal.
        square = _KEEP_SQUARE * squares[at] + (_ONE - _KEEP_SQUARE) * (slope * slope + _EPSILON_SQUARED)
        means[at], squares[at] = mean if abs(mean) > _NEGLIGIBLE else _ZERO, square
        weights[at] -= size * mean / np.sqrt(square)
