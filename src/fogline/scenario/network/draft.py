"""Locations and links as they are gathered from a scenario's files and keys."""

import math
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fogline.errors import InputError, quote
from fogline.scenario.distributions import Distribution
from fogline.scenario.network.schema import MAX_LINKS, MAX_LOCATIONS
from fogline.scenario.steps import Steps
from fogline.tables.table import label_key


@dataclass
class Way:
    """One direction of a link."""

    bandwidth: Steps | Distribution | None = None
    latency: float | None = None
    price: float = 0.0
    name: str | None = None


@dataclass
class Draft:
    names: list[str] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)  # by the keys of the names
    points: dict[int, tuple[float, float]] = field(default_factory=dict)  # east, north
    is_in_degrees: bool = False
    ways: dict[tuple[int, int], Way] = field(default_factory=dict)
    groups: dict[str, list[int]] = field(default_factory=dict)  # such as "cells"
    speeds: dict[int, float] = field(default_factory=dict)  # of the machines that a file has
    notes: list[str] = field(default_factory=list)

    def add(self, name: str) -> int:
        """Naming a location makes it."""
        number = self.numbers.setdefault(label_key(name), len(self.names))
        if number == len(self.names):
            if number == MAX_LOCATIONS:
                raise InputError(f"there are more than the limit of {MAX_LOCATIONS:,} locations.")
            self.names.append(name)
        return number

    def put(self, number: int, east: float, north: float, is_in_degrees: bool) -> None:
        name = quote(self.names[number])
        if self.points and is_in_degrees != self.is_in_degrees:
            raise InputError(f"{name} and the other locations mix degrees with metres. Use one.")
        most = (180, 90) if is_in_degrees else (1e9, 1e9)
        if not (abs(east) <= most[0] and abs(north) <= most[1]):
            raise InputError(f"{name} is at {east:g} east and {north:g} north, which is nowhere.")
        self.points[number], self.is_in_degrees = (east, north), is_in_degrees

    def join(self, one: int, other: int, way: Way, is_one_way: bool = False) -> None:
        if one != other:
            self.ways |= {(one, other): way} | ({} if is_one_way else {(other, one): way})
        if len(self.ways) > 2 * MAX_LINKS:
            raise InputError(f"there are more than the limit of {MAX_LINKS:,} links.")

    def bundle(self, one: int, other: int, way: Way, is_one_way: bool) -> None:
        """As `join`, but parallel links count as one, with the sum of their rates."""
        if known := self.ways.get((one, other)):
            rates = [
                each.bandwidth for each in (known, way) if isinstance(each.bandwidth, Distribution)
            ]
            latency = min(math.inf if x is None else x for x in (known.latency, way.latency))
            total = Distribution(fixed=sum(each.fixed for each in rates)) if rates else None
            way = Way(total, None if math.isinf(latency) else latency)
        self.join(one, other, way, is_one_way)

    def select(self, words: str) -> list[int]:
        """The locations that a name, a group's name or a pattern stands for."""
        if (key := label_key(words)) in self.numbers:
            return [self.numbers[key]]
        if key in self.groups or not is_pattern(words):
            return self.groups.get(key, [])
        return [number for name, number in self.numbers.items() if fnmatchcase(name, key)]


def is_pattern(words: str) -> bool:
    return any(mark in words for mark in "*?[")
