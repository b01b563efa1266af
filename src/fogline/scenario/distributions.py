"""Values that a scenario fixes or leaves to chance, and the seeded streams that draw them."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from fogline.errors import suggest
from fogline.scenario.fields import LARGEST, KeyProblem, amount
from fogline.units import Dimension


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Random numbers for one purpose, so that changing one part of a scenario moves no other."""
    return np.random.Generator(np.random.SFC64([seed, zlib.crc32(purpose.encode())]))


@dataclass(frozen=True)
class Distribution:
    """A sum of terms, mostly zero, so that the values of many kinds are drawn in one pass."""

    fixed: float = 0.0
    width: float = 0.0  # of a uniform term
    exponential: float = 0.0  # its mean
    lognormal: float = 0.0  # its mean
    sigma: float = 0.0  # of the lognormal's logarithm
    per_byte: float = 0.0  # for a run time in proportion to size

    @property
    def mean(self) -> float:
        """Without the part in proportion to size."""
        return self.fixed + self.width / 2 + self.exponential + self.lognormal

    def draw(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        return Mixture([self]).draw(rng, np.zeros(count, np.int64))


class Mixture:
    """One distribution for each kind of thing."""

    def __init__(self, distributions: Sequence[Distribution]) -> None:
        terms = {each: astuple(each) for each in set(distributions)}
        self._terms = np.array([terms[each] for each in distributions]).T.copy()
        self._used = [bool(term.any()) for term in self._terms]

    def draw(
        self,
        rng: np.random.Generator,
        kind: NDArray[np.int64],
        size: NDArray[np.float64] | float = 0.0,
    ) -> NDArray[np.float64]:
        fixed, width, exponential, lognormal, sigma, per_byte = self._terms
        _, has_width, has_exponential, has_lognormal, _, has_per_byte = self._used
        values: NDArray[np.float64] = fixed.take(kind)
        if has_width:
            values += width.take(kind) * rng.random(len(kind))
        if has_exponential:
            values += exponential.take(kind) * rng.standard_exponential(len(kind))
        if has_lognormal:
            spread = sigma.take(kind)
            logarithm = spread * rng.standard_normal(len(kind)) - spread**2 / 2
            values += lognormal.take(kind) * np.exp(logarithm)
        if has_per_byte:
            values += per_byte.take(kind) * size
        return values


def parse_distribution(given: Any, dimension: Dimension | None, positive: bool) -> Distribution:
    if not isinstance(given, Mapping):
        return Distribution(fixed=amount(given, dimension, positive))
    shapes = ["fixed", "uniform", "exponential", "lognormal"]
    shapes += ["per_size"] if dimension is Dimension.TIME else []
    if len(given) != 1:
        raise ValueError(f"give one value, or a table with one of the keys {', '.join(shapes)}.")
    ((shape, value),) = given.items()
    if shape not in shapes:
        raise KeyProblem(shape, f"unknown key. {suggest(shape, shapes)}")
    try:
        return _shaped(shape, value, dimension, positive)
    except ValueError as error:
        raise KeyProblem(shape, str(error)) from None


def _shaped(shape: str, value: Any, dimension: Dimension | None, positive: bool) -> Distribution:
    match shape, value:
        case "uniform", [low, high]:
            low, high = amount(low, dimension, positive), amount(high, dimension, positive)
            if high < low:
                raise ValueError("the lower bound comes first.")
            return Distribution(fixed=low, width=high - low)
        case "uniform", _:
            raise ValueError("give two bounds, as [low, high].")
        case "lognormal", {"sigma": sigma, **centre} if list(centre) in (["mean"], ["median"]):
            if (sigma := amount(sigma, None)) > 5:
                raise ValueError("sigma is that of the logarithm, and at most 5.")
            mean = amount(centre.get("mean", centre.get("median")), dimension, positive)
            mean *= math.exp(sigma**2 / 2) if "median" in centre else 1
            return Distribution(lognormal=min(mean, LARGEST), sigma=sigma)
        case "lognormal", _:
            raise ValueError("give { mean = ..., sigma = 1.0 } or { median = ..., sigma = 1.0 }.")
        case "per_size", _:
            return Distribution(per_byte=amount(value, Dimension.TIME_PER_SIZE))
        case _:
            return Distribution(**{shape: amount(value, dimension, positive)})


def _drawn(dimension: Dimension) -> PlainValidator:
    return PlainValidator(lambda given: parse_distribution(given, dimension, False))


Sizes = Annotated[Distribution, _drawn(Dimension.SIZE)]
Runtimes = Annotated[Distribution, _drawn(Dimension.TIME)]
