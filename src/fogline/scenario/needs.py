"""What tasks need of a machine beyond one slot: an asset, memory of their own, or more slots."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError, quote, suggest
from fogline.scenario.distributions import Distribution
from fogline.scenario.kinds import Needs
from fogline.scenario.placement import Assets
from fogline.scenario.schema import Scenario
from fogline.scenario.tasks import Kind
from fogline.scenario.workload import Workload
from fogline.tables.table import label_key
from fogline.units import written

MAX_COPIES = 20_000_000  # assets × machines
NO_ASSET = -1
_PLAIN = {"asset": NO_ASSET, "slots": 1, "memory": 0.0}


@dataclass
class _Catalogue:
    """The assets that are named so far. One that no entry names goes to the first that matches."""

    entries: list[Assets]
    names: list[str]
    found: list[Assets]
    numbers: dict[str, int]

    def number(self, name: str | None, where: str) -> int:
        if not name:
            return NO_ASSET
        if (key := label_key(name)) not in self.numbers:
            patterns = (each for each in self.entries if each.match)
            entry = next((e for e in patterns if fnmatchcase(key, label_key(e.match or ""))), None)
            if entry is None:
                hint = suggest(name, self.names) if self.names else ""
                raise InputError(
                    f"{where}: the asset {quote(name)} is not among the scenario's. {hint}"
                    ' Add it to [[assets]], or take all with match = "*".'
                )
            self.numbers[key] = len(self.names)
            self.names.append(name)
            self.found.append(entry)
        return self.numbers[key]


def with_needs(scenario: Scenario, workload: Workload) -> Workload:
    """The workload with its assets numbered. It is refused if some task would fit on no machine."""
    tasks, trace = workload.tasks, dict(workload.trace)
    named = [each for each in scenario.assets if each.name]
    names = [each.name or "" for each in named]
    assets = _Catalogue(
        scenario.assets, names, named, {label_key(x): n for n, x in enumerate(names)}
    )
    entries, blank = {label_key(kind.name): kind for kind in tasks.kinds}, Kind()
    kinds: list[Any] = [entries.get(label_key(name), blank) for name in workload.kinds.names]
    kinds[len(kinds) - len(workload.kinds.of_steps) :] = workload.kinds.of_steps
    of_kinds = {
        "asset": np.array(
            [assets.number(k.asset or tasks.asset, f"{scenario.name}: tasks") for k in kinds]
        ),
        "slots": np.array([kind.slots or tasks.slots or 1 for kind in kinds]),
        "memory": np.array([kind.memory or tasks.memory or 0.0 for kind in kinds]).round(),
    }
    if "asset" in trace:
        numbers = np.array([assets.number(name, str(tasks.file)) for name in workload.assets])
        trace["asset"] = np.where(numbers == NO_ASSET, np.nan, numbers)[trace["asset"]]
    for role in of_kinds.keys() & trace.keys():  # an empty cell stands for its kind's figure
        filled = np.where(
            np.isnan(trace[role]), of_kinds[role][trace["kind"]], np.ceil(trace[role])
        )
        trace[role] = filled.clip(_PLAIN[role]).astype(of_kinds[role].dtype)
    roles = [r for r in of_kinds if r in trace or (of_kinds[r] != _PLAIN[r]).any()]
    notes = ["There are assets, but no task needs one. Give kinds an `asset`, or name its column."]
    workload = replace(
        workload, notes=workload.notes + notes * bool(scenario.assets and "asset" not in roles)
    )
    if not roles:
        return workload
    if len(assets.names) * sum(each.how_many for each in scenario.machines) > MAX_COPIES:
        raise InputError(f"{scenario.name}: assets × machines is past the limit of {MAX_COPIES:,}.")
    if "load" not in trace and (
        untimed := [
            x for x, e in zip(assets.names, assets.found, strict=True) if not (e.load or e.size)
        ]
    ):
        raise InputError(
            f"{scenario.name}: assets: {quote(untimed[0])} has no `load`. Give one, or name a column"
            ' of the trace that has load times and is not empty, like columns = { load = "..." }.'
        )
    loads: list[Distribution | None] = [
        each.load or (Distribution() if each.size and "load" not in trace else None)
        for each in assets.found
    ]
    sizes = np.array([each.memory for each in assets.found], float).round()
    needs = Needs(
        assets.names, sizes, loads, {role: of_kinds[role] for role in roles}, assets.found
    )
    workload = replace(workload, trace=trace, kinds=replace(workload.kinds, needs=needs))
    _check_fit(scenario, workload, of_kinds, np.append(sizes, 0))
    if trace and workload.kinds.of_steps:
        _check_fit(scenario, replace(workload, trace={}), of_kinds, np.append(sizes, 0))
    return workload


def _check_fit(
    scenario: Scenario, workload: Workload, of_kinds: dict[str, NDArray[Any]], sizes: NDArray[Any]
) -> None:
    trace, names = workload.trace, workload.kinds.names
    kind = trace.get("kind", np.arange(len(names)))
    asset, slots, own = (trace.get(role, of_kinds[role][kind]) for role in of_kinds)
    memory, keys, fits = own + sizes[asset], workload.kinds.keys, np.zeros(len(kind), bool)
    shapes = {
        (m.slots, m.memory or np.inf, tuple(m.kinds or ())) for m in scenario.machines if m.how_many
    }
    is_taken = np.zeros(len(names), bool)
    for most_slots, most_memory, only in shapes:
        named = set(map(label_key, only))
        takes = np.array([not only or not named.isdisjoint(each) for each in keys])
        fits |= takes[kind] & (slots <= most_slots) & (memory <= most_memory)
        is_taken |= takes
    for at in np.flatnonzero(~fits & is_taken[kind])[:1]:
        is_step = kind[at] >= len(names) - len(workload.kinds.of_steps)
        which = f"the {'step' if is_step else 'kind'} {quote(names[kind[at]])}"
        if trace:
            which = f"task {at:,} (from 0, in the order of arrival)" + f", of {which}," * bool(
                names[kind[at]]
            )
        wanted = [f"{slots[at]:,} slots"] * int(slots[at] > 1)
        wanted += [f"{written(memory[at], ('B', 'kB', 'MB', 'GB'))} of memory"] * int(
            memory[at] > 0
        )
        needs = workload.kinds.needs
        included = (
            f", with its asset {quote(needs.assets[asset[at]])}" if needs and asset[at] >= 0 else ""
        )
        raise InputError(
            f"{workload.tasks.file or scenario.name}: {which} needs {' and '.join(wanted)}{included}."
            " No machine that takes it has that. Enlarge one"
            + ", or `exclude` such tasks" * bool(trace)
            + "."
        )
