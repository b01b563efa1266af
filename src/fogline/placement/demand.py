"""What a workload asks of a site, whatever the policy: its floor and its load."""

from collections.abc import Iterable, Iterator

import numpy as np

from fogline.compiled.functions import kernel
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, rows
from fogline.scenario.site import Site
from fogline.scenario.workload import Batch


class _Pool(Row):
    first: int  # its part of the front
    last: int
    tasks: int
    size: float  # summed over them
    runtime: float


class _Sums(Struct):
    pool_of: Ints
    pools: Rows[_Pool]
    # The front: the machines of each pool that no other beats in both link and speed.
    seconds_per_byte: Floats
    slowness: Floats
    least: float = 0.0
    span: float = 0.0


class Demand:
    def __init__(self, site: Site) -> None:
        self._site = site
        fronts = [_front(site, np.flatnonzero(members)) for members in site.pools]
        ends, machines = np.cumsum(list(map(len, fronts))), np.concatenate(fronts)
        self._sums = _Sums(
            pool_of=site.pool_of,
            pools=rows(_Pool, len(fronts), first=[0, *ends[:-1]], last=ends),
            seconds_per_byte=8 / site.bandwidth[machines],
            slowness=1 / site.speed[machines],
        )

    def watch(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Count the tasks on their way to a run."""
        for batch in batches:
            _add(self._sums, batch.kind, batch.size, batch.runtime)
            self._sums.span = batch.arrival[-1]
            yield batch

    @property
    def floor(self) -> float:
        """The mean, over tasks, of the least upload and run on any machine that may take it."""
        return self._sums.least / int(self._sums.pools["tasks"].sum())

    @property
    def load(self) -> float:
        """The rate of tasks, over the rate that their machines can carry, in the tightest pool.

        A machine carries a typical task of the pool, so this is close but not exact.
        """
        site, pools, loads = self._site, self._sums.pools, [0.0]
        for members in site.pools:
            within = ~(site.pools & ~members).any(axis=1)
            upload = 8 * pools["size"][within].sum() / site.bandwidth[members]
            run = pools["runtime"][within].sum() / site.speed[members]
            slots = site.slots[members]
            alone = (upload + run) / slots if site.reserved else np.maximum(upload, run / slots)
            if alone.all():
                loads.append(1 / (1 / alone).sum() / (self._sums.span + self.floor))
        return float(max(loads))


def _front(site: Site, members: Ints) -> Ints:
    by_link = members[np.lexsort((-site.speed[members], -site.bandwidth[members]))]
    best_so_far = np.maximum.accumulate(site.speed[by_link])
    return by_link[np.diff(best_so_far, prepend=0) > 0]


@kernel
def _add(sums: _Sums, kind: Ints, size: Floats, runtime: Floats) -> None:
    links, slowness, total = sums.seconds_per_byte, sums.slowness, 0.0
    if len(links) == 1:  # one machine is best for every task, so sums will do
        pool, sizes, runtimes = sums.pools[0], 0.0, 0.0
        for task in range(len(kind)):
            sizes, runtimes = sizes + size[task], runtimes + runtime[task]
        pool.tasks, pool.size = pool.tasks + len(kind), pool.size + sizes
        pool.runtime += runtimes
        sums.least += sizes * links[0] + runtimes * slowness[0]
        return
    for task in range(len(kind)):
        pool, least = sums.pools[sums.pool_of[kind[task]]], np.inf
        for at in range(pool.first, pool.last):
            least = min(least, size[task] * links[at] + runtime[task] * slowness[at])
        total += least
        pool.tasks, pool.size = pool.tasks + 1, pool.size + size[task]
        pool.runtime += runtime[task]
    sums.least += total
