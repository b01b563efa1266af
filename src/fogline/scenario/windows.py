"""A part of a log: how a scenario asks for one, and how a trained policy remembers it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from numbers import Real
from typing import Annotated, Any, NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from fogline.errors import InputError, quote
from fogline.scenario.fields import amount
from fogline.units import Dimension, span

_DATED = 1e8  # seconds; a log that starts later than this counts from 1970


@dataclass(frozen=True)
class _Edge:
    share: float | None = None  # of the log's span
    seconds: float = 0.0  # from its first row
    moment: datetime | None = None

    def at(self, origin: float, length: float, timezone: str | None) -> float:
        if self.share is not None:
            return self.share * length if self.share < 1 else np.inf
        if self.moment is None:
            return self.seconds
        if origin < _DATED:
            raise ValueError("has a date, but the file has none.")
        zone = self.moment.tzinfo or (ZoneInfo(timezone) if timezone else UTC)
        return self.moment.replace(tzinfo=zone).timestamp() - origin


@dataclass(frozen=True)
class _Window:
    first: _Edge
    last: _Edge

    def rows(
        self, times: NDArray[np.float64], origin: float, timezone: str | None, key: str
    ) -> slice:
        """The rows from when it opens to before it closes. `times` rise from 0."""
        try:
            opens, closes = (e.at(origin, times[-1], timezone) for e in (self.first, self.last))
        except ValueError as error:
            raise InputError(f"{key}: {error}") from None
        first, last = np.searchsorted(times, [opens, closes]).tolist()
        if first >= last:
            raise InputError(f"{key}: holds no row of the file, which spans {span(times[-1])}.")
        return slice(first, last)


def _edge(given: Any) -> _Edge:
    if isinstance(given, Real):
        if (share := amount(given, None)) > 1:
            raise ValueError(f'{quote(given)} is no share from 0 to 1. Did you mean "{given} s"?')
        return _Edge(share=share)
    if isinstance(given, date) or str(given)[4:5] == "-":
        try:
            return _Edge(moment=datetime.fromisoformat(str(given)))
        except ValueError:
            raise ValueError(f'{quote(given)} is not a date like "2026-01-31 14:05".') from None
    return _Edge(seconds=amount(given, Dimension.TIME))


def _window(given: Any) -> _Window:
    if not isinstance(given, list) or len(given) != 2:
        raise ValueError('give where it starts and ends, like [0, 0.5] or ["1 d", "3 d"].')
    return _Window(*map(_edge, given))


Window = Annotated[_Window, PlainValidator(_window)]


class Excerpt(NamedTuple):
    """Some rows of a log, counted in the order of time."""

    log: str  # a hash of all its times, which no file name, format or speedup changes
    first: int
    end: int

    @classmethod
    def whole(cls, *times: NDArray[np.float64]) -> Self:
        digest = hashlib.sha256()
        for column in times:  # a thousand rows tell two logs apart
            sample = column[:: len(column) // 1000 + 1].round(3)
            digest.update(b"%d %b" % (len(column), sample.tobytes()))
        return cls(digest.hexdigest()[:16], 0, len(times[0]))

    @property
    def rows(self) -> int:
        return self.end - self.first

    def part(self, first: int, end: int) -> Self:
        return self._replace(first=self.first + first, end=min(self.first + end, self.end))

    def shared_with(self, others: Iterable[tuple[str, int, int]]) -> int:
        """How many of its rows are in any of some other excerpts."""
        shared, reached = 0, self.first
        for _, first, end in sorted(each for each in others if each[0] == self.log):
            shared += max(min(end, self.end) - max(first, reached), 0)
            reached = max(reached, end)
        return shared
