"""What a workload asks of a site, whatever the policy: its floor and its load."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fogline.compiled.functions import kernel
from fogline.compiled.structs import Flags, FloatGrid, Floats, Ints, Row, Rows, Struct, rows
from fogline.engine.simulation import MAX_BACKLOG
from fogline.errors import InputError
from fogline.scenario.truth import Truth, peaks
from fogline.scenario.workload import Batch, Workload
from fogline.study.network_demand import NetworkDemand
from fogline.study.workflow_demand import WorkflowDemand

_SAMPLE, _MOST_KINDS, _MOST_SHARES = 100_000, 30, 50_000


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
    latency: Floats
    least: float = 0.0
    span: float = 0.0


class Demand:
    def __init__(self, truth: Truth, warm_up: float = 0.0) -> None:
        site, rooms = truth.site, truth.site.rooms
        # Here a pool is of the kinds that the same machines take, at the same speeds.
        pairs = np.column_stack([site.pool_of, rooms.stretch_of if rooms else 0 * site.pool_of])
        pairs, pool_of = np.unique(pairs, axis=0, return_inverse=True)
        self._site = site = replace(site, pools=site.pools[pairs[:, 0]], pool_of=pool_of.ravel())
        stretches = rooms.stretches[pairs[:, 1]] if rooms else np.ones(site.pools.shape)
        power = site.pools * site.slots * site.speed
        self._stretch = (power.sum(axis=1) / (power / stretches).sum(axis=1))[site.pool_of]
        self._warm_up, self._least, self._tasks, self._of_devices = warm_up, 0.0, 0, []
        if (
            senders := truth.senders
        ):  # the seconds a byte, and the speed. A last entry stands for no device
            rates = np.append(peaks(senders.bandwidth, senders.link_steps), 0)
            self._of_devices = [8 / np.where(rates, rates, np.inf), np.append(senders.speed, 0)]
        self._workflows = WorkflowDemand(truth) if site.kinds.workflows else None
        self._kinds = np.zeros((3, len(site.pool_of)))  # tasks, sizes and run times in a sample
        self.network = NetworkDemand(truth, site, stretches) if site.network else None
        bandwidth, speed = truth.at_best()
        fronts = [
            np.concatenate(
                [
                    _front(
                        bandwidth, speed / stretch, np.flatnonzero(members & (site.latency == each))
                    )
                    for each in set(site.latency[members].tolist())
                ]
            )
            for members, stretch in zip(site.pools, stretches, strict=True)
        ]
        ends, machines = np.cumsum(list(map(len, fronts))), np.concatenate(fronts)
        self._sums = _Sums(
            pool_of=site.pool_of,
            pools=rows(_Pool, len(fronts), first=[0, *ends[:-1]], last=ends),
            seconds_per_byte=8 / bandwidth[machines],
            slowness=np.concatenate([s[front] for s, front in zip(stretches, fronts, strict=True)])
            / speed[machines],
            latency=site.latency[machines],
        )

    def watch(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Count the tasks on their way to a run."""
        for whole in batches:
            first = np.searchsorted(whole.arrival, self._warm_up)
            batch = Batch._make(column[first:] for column in whole)
            batch, steps = self._workflows.split(batch) if self._workflows else (batch, [])
            for each in steps:
                self._count(each)
            self._least, self._tasks = (
                self._least + self._count(batch),
                self._tasks + len(batch.kind),
            )
            self._sums.span = whole.arrival[-1] - self._warm_up
            yield whole

    def _count(self, batch: Batch) -> float:
        """Gives the sum of its floors."""
        before = (self.network or self._sums).least
        moved = batch.size + batch.result_size if len(batch.result_size) else batch.size
        own = [each[batch.device] for each in self._of_devices] or [np.zeros(0)] * 2
        _add(self._sums, batch.kind, moved, batch.runtime, *own)
        if self.network:
            self.network.add(batch, *own)
        if len(batch.result_size):  # results count for the floor, but hold no link or slot
            pools = self._site.pool_of[batch.kind]
            self._sums.pools["size"][:] -= np.bincount(
                pools, batch.result_size, len(self._sums.pools)
            )
        if len(batch.slots) or (self._stretch != 1).any():  # these count for the load
            work = (
                batch.runtime * self._stretch[batch.kind] * (batch.slots if len(batch.slots) else 1)
            )
            pools, more = self._site.pool_of[batch.kind], work - batch.runtime
            self._sums.pools["runtime"][:] += np.bincount(pools, more, len(self._sums.pools))
            batch = batch._replace(runtime=work)
        if self._kinds[0].sum() < _SAMPLE:
            for sums, weights in zip(self._kinds, (None, batch.size, batch.runtime), strict=True):
                sums += np.bincount(batch.kind, weights, len(sums))
        return (self.network or self._sums).least - before

    @property
    def floor(self) -> float:
        """The mean, over tasks, of the least upload and run on any machine that may take it.

        A device's own link counts too, and so does a run on the device if that is quicker.
        For a workflow it is the critical path.
        """
        if workflows := self._workflows:
            return (self._least + workflows.paths) / (self._tasks + workflows.tasks)
        return self._least / self._tasks

    @cached_property
    def load(self) -> float:
        """The rate of tasks, over the rate that the machines and any network can carry."""
        load = (
            self.network.load(self._of_machines, self.seconds)
            if self.network
            else self._of_machines
        )
        if (
            self._workflows
        ):  # the last of which may need all the machines for longer than its critical path
            load /= 1 + load * (load > 1) / (self._tasks + self._workflows.tasks)
        return load

    @property
    def _of_machines(self) -> float:
        """The same for the machines and their own links.

        Far from the limit it is reckoned for a typical task. Where that might be past the limit,
        it is that of the best sharing of kinds among machines.
        """
        site, pools = self._site, self._sums.pools
        loads = [
            self._typical(members, (site.pools & ~members).sum(axis=1) == 0)
            for members in site.pools
        ]
        loads.append(self.typical_load)
        if sum(loads[:-1]) <= 1:
            return max(loads)
        sampled = [np.bincount(site.pool_of, sums, len(pools)) for sums in self._kinds]
        whole = [
            pools[key] / np.maximum(part, 1e-300)
            for key, part in zip(("tasks", "size", "runtime"), sampled, strict=True)
        ]
        if not sampled[0].all():
            return max(loads)
        return self._best_sharing(self._kinds * np.array(whole)[:, site.pool_of]) or max(loads)

    @property
    def typical_load(self) -> float:
        """Of the whole fleet, for a typical task."""
        site = self._site
        return self._typical(np.logical_or.reduce(site.pools), np.ones(len(site.pools), bool))

    @property
    def seconds(self) -> float:
        """From the first arrival until the last task could have ended."""
        return self._sums.span + self.floor or 1e-9

    def _typical(self, members: Flags, within: Flags) -> float:
        site, pools = self._site, self._sums.pools
        upload = 8 * pools["size"][within].sum() / site.bandwidth[members]
        run, slots = pools["runtime"][within].sum() / site.speed[members], site.slots[members]
        alone = (upload + run) / slots if site.reserved else np.maximum(upload, run / slots)
        return float(1 / (1 / alone).sum() / self.seconds) if alone.all() else 0.0

    def _best_sharing(self, kinds: FloatGrid) -> float | None:
        """A linear program: share each kind so that the busiest link or set of slots is least busy."""
        from scipy import optimize, sparse  # slow to import, and seldom needed

        site, heaviest = self._site, np.argsort(-kinds[2], kind="stable")[:_MOST_KINDS]
        group = -1 - site.pool_of  # the lighter kinds go by their pool
        group[heaviest] = heaviest
        _, first, group = np.unique(group, return_index=True, return_inverse=True)
        size, runtime = (np.bincount(group, sums) / self.seconds for sums in kinds[1:])
        which, machine = np.nonzero(site.pools[site.pool_of[first]])
        if len(which) > _MOST_SHARES:
            return None
        upload, run = (
            8 * size[which] / site.bandwidth[machine],
            runtime[which] / site.speed[machine],
        )
        uses = (
            [(upload + run) / site.slots[machine]]
            if site.reserved
            else [upload, run / site.slots[machine]]
        )
        shares, count = np.arange(len(which)), len(site.slots)
        busy = sparse.vstack(
            [sparse.coo_array((use, (machine, shares)), (count, len(which))) for use in uses]
        )
        best = optimize.linprog(
            np.append(np.zeros(len(which)), 1),
            A_ub=sparse.hstack([busy, -np.ones((busy.shape[0], 1))]),
            b_ub=np.zeros(busy.shape[0]),
            A_eq=sparse.coo_array(
                (np.ones(len(which)), (which, shares)), (len(first), len(which) + 1)
            ),
            b_eq=np.ones(len(first)),
        )
        return best.fun


def check_backlog(truth: Truth, workload: Workload) -> None:
    """Refuse at once a run whose queues would outgrow their limit under any policy."""
    if workload.count <= MAX_BACKLOG or truth.site.drops:
        return
    if truth.senders and truth.senders.speed.any():
        return
    if truth.site.rooms and np.isfinite(truth.site.rooms.max_waiting).any():
        return
    bandwidth, speed = truth.at_best()
    demand = Demand(replace(truth, site=replace(truth.site, bandwidth=bandwidth, speed=speed)))
    sampled = sum(
        len(batch.kind)
        for batch in demand.watch(workload.batches(0, count=workload.tasks_for(_SAMPLE)))
    )
    # Twice the pace of the sample leaves room for a sample that is heavier than the rest.
    seconds_each = demand.load * demand.seconds / sampled / 2
    if seconds_each and workload.count - workload.span / seconds_each > MAX_BACKLOG:
        raise InputError(
            f"tasks: they come so much faster than the machines can run them that more than the"
            f" limit of {MAX_BACKLOG:,} would wait at once. Add machines, lower the rate, or run fewer."
        )


def _front(bandwidth: Floats, speed: Floats, members: Ints) -> Ints:
    by_link = members[np.lexsort((-speed[members], -bandwidth[members]))]
    best_so_far = np.maximum.accumulate(speed[by_link])
    return by_link[np.diff(best_so_far, prepend=0) > 0]


@kernel
def _add(
    sums: _Sums, kind: Ints, size: Floats, runtime: Floats, own_link: Floats, own_speed: Floats
) -> None:
    """The last two have the seconds a byte and the speed of each task's device, or are empty."""
    links, slowness, total = sums.seconds_per_byte, sums.slowness, 0.0
    if len(links) == 1 and not len(own_link):  # one machine is best for every task, so sums will do
        pool, sizes, runtimes = sums.pools[0], 0.0, 0.0
        for task in range(len(kind)):
            sizes, runtimes = sizes + size[task], runtimes + runtime[task]
        pool.tasks, pool.size = pool.tasks + len(kind), pool.size + sizes
        pool.runtime += runtimes
        sums.least += sizes * links[0] + runtimes * slowness[0] + len(kind) * sums.latency[0]
        return
    for task in range(len(kind)):
        pool, least = sums.pools[sums.pool_of[kind[task]]], np.inf
        for at in range(pool.first, pool.last):
            least = min(
                least, size[task] * links[at] + runtime[task] * slowness[at] + sums.latency[at]
            )
        if len(own_link):
            least += size[task] * own_link[task]
            least = min(least, runtime[task] / own_speed[task]) if own_speed[task] else least
        total += least
        pool.tasks, pool.size = pool.tasks + 1, pool.size + size[task]
        pool.runtime += runtime[task]
    sums.least += total
