"""The emergencies of a scenario, generated or from a log."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.errors import InputError, listed
from fogline.scenario.city import City, build_city
from fogline.scenario.distributions import Distribution, stream
from fogline.scenario.fields import MAX_RATE
from fogline.scenario.lending import (
    MAX_DEVICES,
    MAX_EMERGENCIES,
    MAX_PRIORITY,
    CoinFlips,
    Emergencies,
    FragmentBursts,
)
from fogline.scenario.merging import Events, merge
from fogline.scenario.schema import Scenario
from fogline.scenario.spells import Spells, read_spells
from fogline.scenario.steps import readings_of
from fogline.scenario.windows import Excerpt
from fogline.tables.table import label_key

_Part = tuple[NDArray[Any], ...]  # device, start, end


@dataclass(frozen=True)
class Alarms:
    scenario: Scenario
    section: Emergencies
    city: City
    logged: Spells | None = (
        None  # with times from the first emergency, in the order of their starts
    )
    origin: float = 0.0  # the log's own time of that
    offset: float = 0.0  # of the first emergency, from an origin that it shares with tasks
    notes: list[str] = field(default_factory=list)
    excerpt: Excerpt | None = None  # which of its file's rows `logged` has

    @property
    def readings(self) -> list[str]:
        """What its files were read as."""
        logged = [self.logged.in_words(self.section, "emergencies")] if self.logged else []
        return logged + readings_of(self.city.capacity)

    def part(self, rows: slice) -> Self:
        """Some of a log's rows, which are in the order of their starts."""
        assert self.logged is not None and self.excerpt is not None
        return self._having(self.logged.where(rows), self.excerpt.part(rows.start, rows.stop))

    def between(self, first: float, last: float, key: str) -> Self:
        """What a log has of the time from `first` to `last`. Those under way at `first` start then."""
        assert self.logged is not None and self.excerpt is not None
        spells = self.logged
        kept = spells.where((spells.start <= last) & (spells.end + self.section.hold > first))
        if not len(kept.start):
            raise InputError(f"{key}: holds no emergency of {self.section.file}.")
        rows = int((spells.start < first).sum()), int((spells.start <= last).sum())
        return self._having(replace(kept, start=kept.start.clip(first)), self.excerpt.part(*rows))

    def _having(self, spells: Spells, excerpt: Excerpt) -> Self:
        first = spells.start.min()
        spells = replace(spells, start=spells.start - first, end=spells.end - first)
        return replace(self, logged=spells, origin=self.origin + first, excerpt=excerpt)

    def events(self, seed: int, purpose: str = "judging") -> Events:
        return self.merged(self.spells(seed, purpose))

    def spells(self, seed: int, purpose: str = "judging") -> Spells:
        """In simulated time, with the hold."""
        spells = self.logged or self._generate(stream(seed, f"{purpose} emergencies"))
        shared = self.scenario.tasks and self.scenario.tasks.file and self.logged
        speedup = self.section.speedup or (self.scenario.tasks.speedup if shared else 1)  # type: ignore[union-attr]
        if (self.offset, speedup, self.section.hold) == (0, 1, 0):
            return spells
        start, end = ((times + self.offset) / speedup for times in (spells.start, spells.end))
        return replace(spells, start=start, end=end + self.section.hold)

    def merged(self, spells: Spells) -> Events:
        def wanted(name: str, usual: NDArray[np.int64]) -> NDArray[np.int64]:
            if (given := spells.values.get(name)) is None:
                return usual[spells.subject]
            return np.where(np.isnan(given), usual[spells.subject], given.round()).astype(np.int64)

        priority, extra = wanted("priority", self.city.priority), wanted("extra", self.city.extra)
        return merge(spells, len(self.city.names), priority, extra)

    @property
    def expected(self) -> float:
        """About how many rows a seed has, before they merge."""
        if self.logged:
            return len(self.logged.start)
        section, devices = self.section, self.city.borrows.sum()
        flips = devices / section.coin_flips.every if section.coin_flips else 0
        bursts = devices * section.bursts.rate if section.bursts else 0
        return float((self._rates.sum() + flips + bursts) * section.duration)

    @property
    def _rates(self) -> NDArray[np.float64]:
        rates = [each.emergencies or self.section.rate or 0.0 for each in self.scenario.devices]
        return np.array(rates)[self.city.group] * self.city.borrows

    def _generate(self, rng: np.random.Generator) -> Spells:
        section = self.section
        parts = [_on_and_off(self._rates, section.lasts, section.duration, rng)]
        if section.coin_flips:
            parts.append(_coin_flips(self.city, section.coin_flips, section.duration, rng))
        if section.bursts:
            parts.append(_bursts(self.city, section.bursts, section.duration, rng))
        device, start, end = (
            map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        )
        first = start.min() if len(start) else 0.0
        start -= first
        end -= first
        return Spells(device, start, end.clip(max=section.duration - first, out=end), {})


def load_alarms(scenario: Scenario, senders: Sequence[str] = ()) -> Alarms:
    """`senders` are the devices that a trace of tasks names, which `match` takes too."""
    section = scenario.emergencies
    assert section is not None
    if section.file is not None:
        return _read_log(scenario, section, senders)
    alarms = Alarms(scenario, section, build_city(scenario))
    if not alarms.expected:
        raise InputError(
            f"{scenario.name}: emergencies: none would happen. Give a `file`, or a `rate`,"
            " `coin_flips` or `bursts` and some devices that may borrow."
        )
    if alarms.expected > MAX_EMERGENCIES:
        raise InputError(
            f"{scenario.name}: emergencies: about {alarms.expected:.3g} would be drawn, past the"
            f" limit of {MAX_EMERGENCIES:,}. Shorten `duration`."
        )
    return alarms


def _read_log(scenario: Scenario, section: Emergencies, senders: Sequence[str]) -> Alarms:
    found = read_spells(section)
    log, spells = found.log, found.spells
    if len(found.names) > MAX_DEVICES:
        raise InputError(f"{section.file}: names more than the limit of {MAX_DEVICES:,} devices.")
    names = {label_key(name): name for name in (*filter(None, senders), *found.names)}
    city = build_city(scenario, list(names.values()))
    numbers = city.numbers()
    device = np.array([numbers.get(label_key(name), -1) for name in found.names])
    found.check_known(device < 0, "device", [city.names[n] for n in numbers.values()])
    for name, most in (("priority", MAX_PRIORITY), ("extra", MAX_RATE)):
        values = pl.Series(spells.values.get(name, []), nan_to_null=True, dtype=pl.Float64)
        if (values > most).any() or (name == "priority" and (values != values.floor()).any()):
            raise InputError(
                f"{section.file}: each {name} must be a whole number up to {most:,.0f}."
            )
    if lenders := [city.names[n] for n in device if not city.borrows[n]]:
        log.notes.append(f"Skipped the emergencies of {listed(lenders)}, whose role is lender.")
    spells = replace(spells, subject=device[spells.subject])
    spells = spells.where(city.borrows[spells.subject] & (spells.end + section.hold > spells.start))
    if not len(spells.start):
        raise InputError(f"{section.file}: has no emergency that lasts any time. Add a `hold`?")
    spells = spells.where(spells.start.argsort(kind="stable"))
    whole = Excerpt.whole(spells.start - spells.start[0])
    return Alarms(scenario, section, city, None, found.origin, notes=log.notes)._having(
        spells, whole
    )


def _on_and_off(
    rates: NDArray[np.float64], lasts: Distribution, duration: float, rng: np.random.Generator
) -> _Part:
    device = np.repeat(np.arange(len(rates)), rng.poisson(rates * duration))
    rng.shuffle(device)
    start = np.sort(rng.random(len(device))) * duration
    return device, start, start + lasts.draw(rng, len(start))


def _coin_flips(city: City, flips: CoinFlips, duration: float, rng: np.random.Generator) -> _Part:
    devices = np.flatnonzero(city.borrows)
    heads = (
        rng.random((int(np.ceil(duration / flips.every)), len(devices)), np.float32) < flips.chance
    )
    step, which = np.nonzero(heads)
    return devices[which], step * flips.every, (step + 1) * flips.every


def _bursts(city: City, bursts: FragmentBursts, duration: float, rng: np.random.Generator) -> _Part:
    counts = rng.poisson(bursts.rate * duration, len(city.fragments))
    began, lengths = rng.random(counts.sum()) * duration, bursts.lasts.draw(rng, counts.sum())
    devices = np.flatnonzero(city.borrows)
    each = counts[city.fragment[devices]]  # every device is tried in every burst of its fragment
    offsets = (np.cumsum(counts) - counts)[city.fragment[devices]] - (np.cumsum(each) - each)
    burst = np.arange(each.sum()) + np.repeat(offsets, each)
    hit = rng.random(len(burst)) < bursts.share
    start = began[burst[hit]] + rng.random(hit.sum()) * bursts.spread
    return np.repeat(devices, each)[hit], start, start + lengths[burst[hit]]
