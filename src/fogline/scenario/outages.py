"""When machines fail, when that is noticed, and when they are back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fogline.compiled.structs import Row, Rows, rows
from fogline.errors import InputError
from fogline.scenario.distributions import stream
from fogline.scenario.merging import OVER, merge
from fogline.scenario.placement import MAX_OUTAGES, Outages
from fogline.scenario.schema import Scenario
from fogline.scenario.spells import Spells, read_spells
from fogline.scenario.workload import Workload
from fogline.tables.table import label_key

RECOVERS, FAILS, IS_NOTICED = range(3)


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


def load_failures(
    section: Outages, names: list[str], workload: Workload, aliases: Sequence[str] = ()
) -> Failures:
    """`aliases` has another name for each. The subjects may be links as well as machines."""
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
            used = f"the first {len(names):,} of its {len(machine):,} {section.subject}s"
            found.log.notes.append(f"{section.file.name}: used {used}.")
    else:
        numbers = {
            label_key(name): number for each in (aliases, names) for number, name in enumerate(each)
        }
        machine = np.array([numbers.get(label_key(name), -1) for name in found.names])
        hint = " For another site's log, set any_names = true."
        found.check_known(machine < 0, section.subject, names, hint)
    spells, reading = found.spells, found.spells.in_words(section, "outages")
    first = found.origin + (spells.start.min() if len(spells.start) else 0.0)
    zero = workload.zero_of(first, section.any_names)
    speedup = workload.tasks.speedup
    start, end = ((times + (found.origin - zero)) / speedup for times in (spells.start, spells.end))
    end = np.where(found.is_open, np.maximum(end, workload.span), end)
    spells = Spells(machine[spells.subject], start.clip(0), end, {})
    spells = spells.where((spells.subject < len(names)) & (end > spells.start))
    if not (spells.start <= workload.span).any():
        found.log.notes.append(f"{section.file.name}: no outage falls while tasks arrive.")
    return Failures(section, len(names), workload.span, spells, found.log.notes, [reading])


def load_link_failures(scenario: Scenario, workload: Workload) -> Failures | None:
    """A link that has no name goes by its two ends, in either order."""
    if not (scenario.network and scenario.network.outages and (topology := scenario.topology)):
        return None
    _, first = np.unique(topology.link, return_index=True)
    turned = [
        f"{topology.names[topology.head[n]]}-{topology.names[topology.tail[n]]}" for n in first
    ]
    return (
        load_failures(scenario.network.outages, topology.link_names, workload, turned)
        if turned
        else None
    )
