"""A scenario's locations and links, gathered from its keys and files, and checked."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from fogline.errors import InputError, listed, quote, suggest
from fogline.scenario.distributions import Distribution
from fogline.scenario.fields import KeyProblem, check_distinct
from fogline.scenario.network.draft import Draft, Way, is_pattern
from fogline.scenario.network.graphs import add_graph, read_network
from fogline.scenario.network.positions import Points, distances
from fogline.scenario.network.schema import MAX_LOCATIONS, Grid, Level, Link, LinkFigures, Network
from fogline.scenario.steps import Steps, readings_of

_IN_FIBRE = 2e8  # metres a second
_USUAL_RATE = Distribution(fixed=1e9)


@dataclass(frozen=True)
class Topology:
    """A link has a row for each way that it carries."""

    draft: Draft
    points: Points  # NaN for a location that has none
    tail: NDArray[np.int64]  # where each way begins
    head: NDArray[np.int64]
    latency: NDArray[np.float64]
    price: NDArray[np.float64]  # of a byte
    link: NDArray[np.int64]  # the link that it is a way of, which fails as a whole
    bandwidths: list[Steps | Distribution]  # for each way
    link_names: list[str]
    notes: list[str]
    readings: list[str]

    @property
    def names(self) -> list[str]:
        return self.draft.names

    def way_name(self, way: int) -> str:
        return f"{self.names[self.tail[way]]} → {self.names[self.head[way]]}"

    def find(self, key: str, words: str) -> list[int]:
        """As `Draft.select`, for a key of the scenario."""
        if not (found := self.draft.select(words)):
            raise KeyProblem(
                key,
                f"{quote(words)} is no location. {suggest(words, [*self.names, *self.draft.groups])}",
            )
        return found

    def hops_from(self, starts: Iterable[int], is_inward: bool = False) -> NDArray[np.int64]:
        """The fewest hops from any of some locations to each, or back; -1 where there is no way."""
        onward: list[list[int]] = [[] for _ in self.names]
        ends = (self.head, self.tail) if is_inward else (self.tail, self.head)
        for one, other in zip(ends[0].tolist(), ends[1].tolist(), strict=True):
            onward[one].append(other)
        hops, queue = [-1] * len(self.names), deque(starts)
        for start in queue:
            hops[start] = 0
        while queue:
            for other in onward[here := queue.popleft()]:
                if hops[other] < 0:
                    hops[other] = hops[here] + 1
                    queue.append(other)
        return np.array(hops)

    def check_joined(self, used: Sequence[int]) -> None:
        """Each location must be joined to the rest, and those in use both ways."""
        best = np.zeros(len(self.names), np.int64)
        for start in dict.fromkeys(
            [used[0], used[len(used) // 2], used[-1]]
        ):  # the odd one is then not the start
            ways = sum(
                (self.hops_from([start], is_inward) >= 0).astype(np.int64)
                for is_inward in (False, True)
            )
            best = ways if np.sum(ways == 2) > np.sum(best == 2) else best  # type: ignore[assignment]
        needed = np.ones(len(self.names), np.int64)
        needed[list(used)] = 2
        if cut := [self.names[number] for number in np.flatnonzero(best < needed)]:
            rest = quote(self.names[int(best.argmax())])
            raise KeyProblem(
                "links",
                f"no route leads both ways between {rest} and {listed(cut, 8)}. Add a link.",
            )


def build_topology(section: Network, links: Sequence[Link], lone: Sequence[str]) -> Topology:
    """`lone` names the locations of a scenario that has no link at all."""
    draft = Draft()
    try:
        if section.file:
            read_network(draft, section)
        if section.graph:
            add_graph(draft, section.graph)
        _add_tree(draft, section.tree)
        if section.grid:
            _add_grid(draft, section.grid)
        for each in section.locations:
            number, point = draft.add(each.name), [each.x, each.y, each.longitude, each.latitude]
            if given := [value for value in point if value is not None]:
                draft.put(number, given[0], given[1], each.x is None)
        _add_links(draft, links)
        for name in () if draft.names else lone:
            draft.add(name)
    except InputError as error:
        raise KeyProblem("network", str(error)) from None
    return _finished(draft, section)


def _way(figures: LinkFigures, name: str | None = None) -> Way:
    return Way(figures.bandwidth, figures.latency, figures.price, name)


def _add_tree(draft: Draft, levels: Sequence[Level]) -> None:
    above: list[int] = []
    check_distinct("network.tree", ([level.name] for level in levels))
    for key in sorted(levels[0].model_fields_set & {*LinkFigures.model_fields} if levels else ()):
        raise KeyProblem(
            f"network.tree[0].{key}",
            "is for the links up, and the top has none. Move it a level down.",
        )
    for level in levels:
        count = max(len(above), 1) * (level.count or 1)
        if count > MAX_LOCATIONS:
            raise InputError(f"the tree has more than the limit of {MAX_LOCATIONS:,} locations.")
        is_one = count == 1 and level.count is None
        row = [draft.add(level.name if is_one else f"{level.name}-{n + 1}") for n in range(count)]
        for place, location in enumerate(row if above else ()):
            draft.join(location, above[place * len(above) // count], _way(level))
        above = draft.groups["cells"] = row


def _add_grid(draft: Draft, grid: Grid) -> None:
    if grid.rows * grid.columns > MAX_LOCATIONS:
        raise InputError(f"the grid has more than the limit of {MAX_LOCATIONS:,} locations.")
    cells = np.zeros((grid.rows, grid.columns), np.int64)
    for row, column in product(range(grid.rows), range(grid.columns)):
        cells[row, column] = number = draft.add(f"{grid.name}-{row + 1}-{column + 1}")
        draft.put(number, column * grid.spacing, row * grid.spacing, False)
    for line in (*cells.tolist(), *cells.T.tolist()):
        for one, other in pairwise(line):
            draft.join(one, other, _way(grid))
    draft.groups["cells"] = cells.ravel().tolist()


def _add_links(draft: Draft, links: Sequence[Link]) -> None:
    """One that a scenario states takes the place of a file's, or of one that a pattern made."""
    stated: set[tuple[int, int]] = set()
    for link in links:
        for end in link.between:
            if not (is_pattern(end) or draft.select(end)):
                draft.add(end)
    for number, link in enumerate(links):
        ends, key = [draft.select(end) for end in link.between], f"links[{number}].between"
        if not all(ends):
            raise KeyProblem(key, f"no location fits {quote(link.between[bool(ends[0])])}.")
        if is_single := len(ends[0]) == len(ends[1]) == 1:
            pairs = {(ends[0][0], ends[1][0]), *[(ends[1][0], ends[0][0])] * (not link.one_way)}
            if ends[0] == ends[1] or pairs & stated:
                problem = "are one location" if ends[0] == ends[1] else "are joined already"
                raise KeyProblem(key, f"{' and '.join(map(quote, link.between))} {problem}.")
            stated |= pairs
        for one, other in product(*ends):
            if is_single or (one, other) not in stated:
                draft.join(one, other, _way(link, link.name if is_single else None), link.one_way)


def _finished(draft: Draft, section: Network) -> Topology:
    ways, names = list(draft.ways.values()), draft.names
    tail, head = np.array(list(draft.ways), np.int64).reshape(-1, 2).T.copy()
    points = np.full((len(names), 2), np.nan)
    points[list(draft.points)] = np.reshape(list(draft.points.values()), (-1, 2))
    latency = np.array([way.latency for way in ways], float)
    latency = np.where(
        np.isnan(latency),
        distances(points[tail], points[head], draft.is_in_degrees) / _IN_FIBRE,
        latency,
    )
    links: dict[frozenset[int], tuple[int, str]] = {}
    link = np.array(
        [
            links.setdefault(
                frozenset(ends), (len(links), way.name or f"{names[ends[0]]}-{names[ends[1]]}")
            )[0]
            for ends, way in draft.ways.items()
        ],
        np.int64,
    )
    notes = list(draft.notes)
    for key, lacking, usual in (
        (
            "latency",
            np.isnan(latency),
            "neither a latency nor coordinates, so they take no time to cross",
        ),
        (
            "bandwidth",
            np.array([not way.bandwidth for way in ways], bool),
            "no bandwidth, so they carry 1 Gbit/s",
        ),
    ):
        if getattr(section, key) is None and (count := len(set(link[lacking].tolist()))):
            notes.append(
                f"Of {len(links):,} links, {count:,} have {usual}. Give them `network.{key}`."
            )
    bandwidths = [way.bandwidth or section.bandwidth or _USUAL_RATE for way in ways]
    readings = list(dict.fromkeys(readings_of(bandwidths)))
    if section.file:
        machines = f", with a machine at {len(draft.speeds):,}" * bool(draft.speeds)
        readings.append(
            f"{section.file.name}: read {len(names):,} locations and {len(links):,} links{machines}."
        )
    return Topology(
        draft,
        points,
        tail,
        head,
        np.nan_to_num(latency, nan=section.latency or 0.0),
        np.array([way.price for way in ways], float),
        link,
        bandwidths,
        [name for _, name in links.values()],
        notes,
        readings,
    )
