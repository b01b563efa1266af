"""The cross-entropy method: a search for a few weights that needs no gradient."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float64]


def search(
    costs: Callable[[Weights, int], Sequence[float]],
    start: Weights,
    spread: float,
    rounds: int,
    population: int,
    rng: np.random.Generator,
) -> Weights:
    """`costs` judges a round's candidates, one a row, all on the same draw of the problem."""
    mean, deviation, means = start, np.full(len(start), spread), []
    for number in range(rounds):
        steps = rng.standard_normal((population // 2, len(start))) * deviation
        candidates = mean + np.vstack([steps, -steps])
        best = candidates[np.argsort(costs(candidates, number), kind="stable")[: population // 4]]
        # Measured from the old mean, the spread stays wide along a direction of steady progress.
        deviation = np.sqrt(0.6 * deviation**2 + 0.4 * ((best - mean) ** 2).mean(axis=0))
        mean = best.mean(axis=0)
        means.append(mean)
    return np.mean(means[-max(rounds // 4, 1) :], axis=0)  # each round's draw pulls its own way
