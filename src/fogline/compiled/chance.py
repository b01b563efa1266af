"""A small random generator that lives in compiled state, where a draw costs a nanosecond."""

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.structs import Struct

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


class Chance(Struct):
    """SplitMix64: the scrambled values of a counter."""

    counter: int


def chance_from(rng: np.random.Generator) -> Chance:
    return Chance(counter=int(rng.integers(1 << 63)))


@helper
def scramble(bits: np.uint64) -> np.uint64:
    """A one-to-one mix of 64 bits, good as a hash."""
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


@helper
def uniform(chance: Chance) -> float:
    """A number in [0, 1)."""
    bits = np.uint64(chance.counter) + _STEP
    chance.counter = np.int64(bits)  # type: ignore[assignment]
    return float(np.int64(scramble(bits) >> np.uint64(11))) * 2.0**-53


@helper
def below(chance: Chance, count: int) -> int:
    """A whole number from 0 to count - 1."""
    return int(uniform(chance) * count)
