"""When machines fail, when that is noticed, and when they are back."""

from dataclasses import dataclass, field, replace

import numpy as np

from fogline.compiled.structs import Row, Rows, rows
from fogline.errors import InputError
from fogline.scenario.distributions import stream
from fogline.scenario.merging import OVER, merge
from fogline.scenario.placement import MAX_OUTAGES, Outages
from fogline.scenario.spells import Spells, read_spells
from fogline.scenario.workload import Workload
from fogline.tables.table import label_key

RECOVERS, FAILS, IS_NOTICED = range(3)
_DECADES = 1e9  # seconds; clocks further apart than this cannot be the same one


class OutageEvent(Row):
    time: float
    machine: int
    what: int


@dataclass(frozen=True)
class Failures:
    section: Outages
    machines: int
    span: float
    logged: Spells | None = None
    notes: list[str] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)  # what its file was read as

    def events(self, seed: int, purpose: str = "judging") -> Rows[OutageEvent]:
        """In the order of time. An outage lasts at least until it is noticed."""
        spells, detection = self.logged or self._generate(seed, purpose), self.section.detection
        spells = replace(spells, end=np.maximum(spells.end, spells.start + detection))
        none = np.zeros(len(spells.start), np.int64)
        events = np.asarray(merge(spells, self.machines, none, none).rows)
        fails, ends = events[events["extra"] != OVER], events[events["extra"] == OVER]
        time = np.concatenate([fails["time"], fails["time"] + detection, ends["time"]])
        machine = np.concatenate([fails["subject"], fails["subject"], ends["subject"]])
        what, order = (
            np.repeat([FAILS, IS_NOTICED, RECOVERS], len(fails)),
            time.argsort(kind="stable"),
        )
        return rows(
            OutageEvent, len(time), time=time[order], machine=machine[order], what=what[order]
        )

    def _generate(self, seed: int, purpose: str) -> Spells:
        assert self.section.every is not None
        rng = stream(seed, f"{purpose} outages")
        count = rng.poisson(self.machines * self.span / self.section.every)
        start = rng.random(count) * self.span
        end = start + self.section.lasts.draw(rng, count)
        return Spells(rng.integers(self.machines, size=count), start, end, {})


def load_failures(section: Outages, names: list[str], workload: Workload) -> Failures:
    if section.file is None:
        if len(names) * workload.span / (section.every or np.inf) > MAX_OUTAGES:
            raise InputError(
                f"outages.every: more than the limit of {MAX_OUTAGES:,} would be drawn."
            )
        return Failures(section, len(names), workload.span)
    found = read_spells(section)
    if section.any_names:
        machine = np.arange(len(found.names))
        if len(machine) > len(names):
            used = f"the first {len(names):,} of its {len(machine):,} machines"
            found.log.notes.append(f"{section.file.name}: used {used}.")
    else:
        numbers = {label_key(name): number for number, name in enumerate(names)}
        machine = np.array([numbers.get(label_key(name), -1) for name in found.names])
        hint = " For another site's log, set any_names = true."
        found.check_known(machine < 0, "machine", names, hint)
    spells, reading = found.spells, found.spells.in_words(section, "outages")
    first = found.origin + (spells.start.min() if len(spells.start) else 0.0)
    if workload.trace and abs(first - workload.origin) < _DECADES and not section.any_names:
        zero = workload.origin
    else:
        zero = first if first > _DECADES / 10 else 0.0
    speedup = workload.tasks.speedup
    start, end = ((times + (found.origin - zero)) / speedup for times in (spells.start, spells.end))
    end = np.where(found.is_open, np.maximum(end, workload.span), end)
    spells = Spells(machine[spells.subject], start.clip(0), end, {})
    spells = spells.where((spells.subject < len(names)) & (end > spells.start))
    if not (spells.start <= workload.span).any():
        found.log.notes.append(f"{section.file.name}: no outage falls while tasks arrive.")
    return Failures(section, len(names), workload.span, spells, found.log.notes, [reading])
