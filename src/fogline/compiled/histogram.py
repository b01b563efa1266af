"""Quantiles of a stream of numbers, none negative: exact up to a limit, within 0.2% beyond."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fogline.compiled.functions import helper, kernel
from fogline.compiled.structs import Floats, Ints, Struct

EXACT_UP_TO = 10_000_000

# A bin is a float's exponent and its first 8 bits of mantissa, so it is 0.4% wide at most.
_DROPPED_BITS = 52 - 8
_FIRST = int(np.float64(2.0**-40).view(np.int64)) >> _DROPPED_BITS  # anything less counts as 0
_BINS = 100 << 8


class Histogram(Struct):
    counts: Ints
    values: Floats  # room for all of them or, if they will be too many, for the latest few
    uncounted: int = 0  # counting them in bulk is faster than as they come
    size: int = 0


def new_histogram(expected: int) -> Histogram:
    kept = expected if expected <= EXACT_UP_TO else 4096
    return Histogram(counts=np.zeros(_BINS, np.int64), values=np.empty(kept))


@helper
def add(histogram: Histogram, value: float) -> None:
    histogram.values[histogram.uncounted] = value
    histogram.uncounted += 1
    if histogram.uncounted == len(histogram.values):
        _count(histogram)


def rough_quantiles(histogram: Histogram, shares: ArrayLike) -> NDArray[np.float64]:
    """From the bins alone."""
    _, weight, bins = _neighbours(histogram, shares)
    if not histogram.size:
        return np.full(len(weight), np.nan)
    middles = (((bins + _FIRST) << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).view(np.float64)
    return _between(np.where(bins > 0, middles, 0.0), weight)


def quantiles(histogram: Histogram, shares: ArrayLike) -> NDArray[np.float64]:
    """As NumPy's default method gives them. Only the values in the bins that matter are sorted."""
    ranks, weight, bins = _neighbours(histogram, shares)
    if not 0 < histogram.size <= len(histogram.values):
        return rough_quantiles(histogram, shares)
    wanted = np.zeros(_BINS, np.int64)
    wanted[bins] = 1
    found = np.empty(histogram.counts @ wanted)
    _gather(histogram, wanted, found)
    found.sort()
    left_out = np.cumsum(histogram.counts * (1 - wanted))
    return _between(found[ranks - left_out[bins]], weight)


def _neighbours(histogram: Histogram, shares: ArrayLike) -> tuple[Ints, Floats, Ints]:
    """The ranks on either side of each quantile, the upper one's weight, and their bins."""
    _count(histogram)
    place = np.asarray(shares, np.float64) * (histogram.size - 1)
    ranks = np.array([np.floor(place), np.ceil(place)], np.int64)
    bins = np.searchsorted(np.cumsum(histogram.counts), ranks, side="right")
    return ranks, place - ranks[0], bins.astype(np.int64)


def _between(pairs: NDArray[np.float64], weight: Floats) -> NDArray[np.float64]:
    return np.asarray(pairs[0] + weight * (pairs[1] - pairs[0]))


@helper
def _bin(value: float) -> int:
    bits = int(np.float64(value).view(np.int64))
    return min(max((bits >> _DROPPED_BITS) - _FIRST, 0), _BINS - 1)


@kernel
def _count(histogram: Histogram) -> None:
    counts, values = histogram.counts, histogram.values
    for index in range(histogram.uncounted):
        counts[_bin(values[index])] += 1
    histogram.size += histogram.uncounted
    histogram.uncounted = 0


@kernel
def _gather(histogram: Histogram, wanted: Ints, found: Floats) -> None:
    size, values = 0, histogram.values
    for index in range(histogram.size):
        if wanted[_bin(values[index])]:
            found[size] = values[index]
            size += 1
