"""What is believed of run times, speeds and links.

Every policy finds a plain estimate in `Task.estimate`: the declared figure, or else the mean so far.
`Estimates` refines that, for `adaptive`, and writes what it finds into the fleet for the forecast.
"""

import math

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.structs import Ints, Row, Rows, Struct, rows
from fogline.placement.fleet import NONE, Fleet, Task
from fogline.placement.room import Room
from fogline.scenario.site import Site

_KEEP = 0.99  # of a kind's sums at each of its tasks, so about the last hundred count
_PRIOR = 2.0  # tasks' worth of trust in a declared figure, or in size not mattering
_FAMILIAR = 10  # tasks of a kind, before one more says anything about its machine
_PATIENCE = 25  # tasks for which a machine that got worse is left alone, before one tries it again


@helper
def declare(fleet: Fleet, task: Task) -> None:
    kind = fleet.kinds[task.kind]
    task.declared = kind.estimate + kind.per_byte * task.size if kind.declared else -1.0


@helper
def appraise(fleet: Fleet, task: Task) -> None:
    """The declared figure, else the mean so far of its kind, else of all tasks, else a second."""
    if task.declared >= 0:
        task.estimate = task.declared
    elif fleet.kinds[task.kind].finished:
        task.estimate = fleet.kinds[task.kind].estimate
    else:
        task.estimate = fleet.work / fleet.finished if fleet.finished else 1.0


@helper
def appraise_on_device(fleet: Fleet, task: Task) -> None:
    """The same for a task that its device could run. Runs on devices then count too."""
    appraise(fleet, task)
    kind = fleet.kinds[task.kind]
    if task.declared < 0 and kind.finished_on_devices:
        task.estimate = (kind.work + kind.work_on_devices) / (
            kind.finished + kind.finished_on_devices
        )


@helper
def learn_runtime(fleet: Fleet, task: Task, work: float) -> None:
    fleet.finished += 1
    fleet.work += work
    fleet.delay += fleet.now - task.offered
    kind = fleet.kinds[task.kind]
    if not kind.declared:
        kind.finished += 1
        kind.work += work
        kind.estimate = kind.work / kind.finished


@helper
def expected_load(room: Room, asset: int) -> float:
    """The mean so far of an asset's loads, else the declared figure, else the mean of all, else a second."""
    if asset == NONE:
        return 0.0
    own, every = room.loads[asset], room.loads[len(room.loads) - 1]
    if own.count or not np.isnan(own.declared):
        return own.mean if own.count else own.declared
    return every.mean if every.count else every.declared


@helper
def learn_load(room: Room, asset: int, seconds: float) -> None:
    for load in (room.loads[asset], room.loads[len(room.loads) - 1]):
        load.count = min(load.count + 1, 20.0)  # so that a change is followed
        load.mean += (seconds - load.mean) / load.count


@helper
def measured_rate(before: float, size: float, seconds: float) -> float:
    """A link's rate in bit/s, after so many bytes took so long. The latest upload counts most."""
    return before**0.3 * (8 * size / seconds) ** 0.7


class _Kind(Row):
    """Fading sums over a kind's finished tasks. Work is a run time at speed 1."""

    count: float
    size: float
    work: float
    size_squared: float
    size_by_work: float
    declared: float
    declared_work: float  # of the tasks that had a declared figure
    declared_error: float  # of the declared figure, once scaled to fit
    learned_error: float
    lag: float  # the fading mean of log(run ÷ expected run), which skew alone puts under 0


class _Host(Row):
    declared_speed: float
    declared_bandwidth: float
    speed: float  # as measured
    bandwidth: float
    lag: float  # by how much its tasks, at the declared speed, lag their kinds
    seen_at: int  # the count of tasks placed when it was last measured or tried
    is_suspect: bool


class Estimates(Struct):
    kinds: Rows[_Kind]
    hosts: Rows[_Host]
    work: float = 0.0  # the fading mean over all kinds
    error: float = 0.0  # and that of an estimate's miss
    lag_variance: float = 0.0
    common_lag: float = 0.0  # the fading mean, over tasks, of their machines' lags
    count: int = 0
    suspects: Ints  # the machines that have proved worse than declared
    suspect_count: int = 0
    turn: int = 0


def new_estimates(site: Site) -> Estimates:
    figures = {"speed": site.speed, "bandwidth": site.bandwidth}
    declared = {f"declared_{name}": values for name, values in figures.items()}
    return Estimates(
        kinds=rows(_Kind, len(site.pool_of)),
        hosts=rows(_Host, len(site.names), **figures, **declared),
        suspects=np.zeros(len(site.names), np.int64),
    )


@helper
def uncertainty(estimates: Estimates) -> float:
    """From 0, where run times are known, to 1, where they are as good as memoryless."""
    return min(estimates.error / estimates.work / 0.75, 1.0) if estimates.work else 0.0


@helper
def estimate(estimates: Estimates, task: Task) -> float:
    """A task's run time at speed 1: from its declared figure, until its kind's past does better."""
    kind = estimates.kinds[task.kind]
    if task.declared >= 0 and kind.declared_error <= 1.05 * kind.learned_error:
        return _from_declared(kind, task)
    return _from_past(estimates, kind, task)


@helper
def _from_declared(kind: _Kind, task: Task) -> float:
    if not kind.declared or not kind.declared_error:
        return task.declared
    prior = _PRIOR * kind.declared / kind.count
    return task.declared * (kind.declared_work + prior) / (kind.declared + prior)


@helper
def _from_past(estimates: Estimates, kind: _Kind, task: Task) -> float:
    if not kind.count:
        return estimates.work if estimates.count else 1.0
    mean = kind.work / kind.count
    size = kind.size / kind.count
    spread = kind.size_squared - size * kind.size
    if spread <= 1e-9 * kind.size_squared:
        return mean
    slope = (
        max(kind.size_by_work - size * kind.work, 0.0) / spread * kind.count / (kind.count + _PRIOR)
    )
    return max(mean + slope * (task.size - size), mean / 20)


@routine
def note_run(estimates: Estimates, fleet: Fleet, task: Task) -> None:
    host, kind = estimates.hosts[task.machine], estimates.kinds[task.kind]
    if task.estimate > 0 and task.run > 0 and kind.count > _FAMILIAR:
        _note_speed(estimates, host, kind, task.run * host.declared_speed / task.estimate)
        _trust(estimates, fleet, task.machine)
    work = task.run * host.speed
    if task.declared >= 0:
        miss = abs(work - _from_declared(kind, task))
        kind.declared_error = _KEEP * kind.declared_error + (miss if miss > 1e-9 * work else 0.0)
        kind.learned_error = _KEEP * kind.learned_error + abs(
            work - _from_past(estimates, kind, task)
        )
        kind.declared = _KEEP * kind.declared + task.declared
        kind.declared_work = _KEEP * kind.declared_work + work
    kind.count, kind.work = _KEEP * kind.count + 1, _KEEP * kind.work + work
    kind.size = _KEEP * kind.size + task.size
    kind.size_squared = _KEEP * kind.size_squared + task.size * task.size
    kind.size_by_work = _KEEP * kind.size_by_work + task.size * work
    estimates.count += 1
    gain = max(1 / estimates.count, 0.002)
    estimates.work += gain * (work - estimates.work)
    estimates.error += gain * (abs(work - task.estimate) - estimates.error)


@helper
def _note_speed(estimates: Estimates, host: _Host, kind: _Kind, ratio: float) -> None:
    """The declared speed stands until a machine lags by far more than noise could explain.

    Real run times come in streaks, and a speed that is wrongly changed spoils every estimate.
    """
    if abs(ratio - 1) < 1e-9 and not (host.lag or estimates.lag_variance):
        return
    surprise = math.log(ratio) - kind.lag - host.lag
    gain = min(max(0.02 / (estimates.lag_variance + 1e-9), 0.03), 0.5)
    host.lag += gain * surprise
    # Slower machines and shorter tasks look alike, so the two could drift together without end.
    estimates.common_lag += 0.02 * (host.lag - estimates.common_lag)
    host.lag -= 0.1 * (estimates.common_lag - min(max(estimates.common_lag, -1.5), 1.5))
    kind.lag += surprise / kind.count
    fading = max(_FAMILIAR / (estimates.count + 1), 0.005) if estimates.count < 200 else 0.005
    estimates.lag_variance += fading * (surprise * surprise - estimates.lag_variance)
    noise = (
        6 * math.sqrt(estimates.lag_variance * gain / (2 - gain))
        + 0.1
        + _FAMILIAR / (estimates.count + 1)
    )
    host.speed = host.declared_speed * (math.exp(-host.lag) if abs(host.lag) > noise else 1.0)


@routine
def note_upload(estimates: Estimates, fleet: Fleet, task: Task) -> None:
    if task.size > 0 and task.upload > 0:
        host = estimates.hosts[task.machine]
        host.bandwidth = measured_rate(host.bandwidth, task.size, task.upload)
        _trust(estimates, fleet, task.machine)


@helper
def note_choice(estimates: Estimates, fleet: Fleet, machine: int) -> None:
    """One task is enough to try a suspect, so hope ends there until it is measured."""
    if estimates.hosts[machine].is_suspect:
        _trust(estimates, fleet, machine)


@helper
def hope(estimates: Estimates, fleet: Fleet) -> None:
    """Take one suspect that has long been idle at its word again. Only so is a recovery noticed."""
    if not estimates.suspect_count:
        return
    estimates.turn = estimates.turn + 1 if estimates.turn + 1 < estimates.suspect_count else 0
    machine = estimates.suspects[estimates.turn]
    host = estimates.hosts[machine]
    if not _is_worse(host):
        estimates.suspect_count -= 1
        estimates.suspects[estimates.turn], host.is_suspect = (
            estimates.suspects[estimates.suspect_count],
            False,
        )
    elif (
        fleet.placed - host.seen_at > _PATIENCE * estimates.suspect_count
        and not fleet.tasks[machine]
    ):
        speed = max(host.speed, host.declared_speed)
        _believe(fleet, machine, speed, max(host.bandwidth, host.declared_bandwidth))


@helper
def _is_worse(host: _Host) -> bool:
    return host.speed < 0.9 * host.declared_speed or host.bandwidth < 0.9 * host.declared_bandwidth


@routine
def _trust(estimates: Estimates, fleet: Fleet, machine: int) -> None:
    host = estimates.hosts[machine]
    host.seen_at = fleet.placed
    if fleet.speed[machine] != host.speed or fleet.bandwidth[machine] != host.bandwidth:
        _believe(fleet, machine, host.speed, host.bandwidth)
    if _is_worse(host) and not host.is_suspect:
        estimates.suspects[estimates.suspect_count], host.is_suspect = machine, True
        estimates.suspect_count += 1


@helper
def _believe(fleet: Fleet, machine: int, speed: float, bandwidth: float) -> None:
    fleet.speed[machine], fleet.slowness[machine] = speed, 1 / speed
    if not fleet.places:  # whose rates depend on the task
        fleet.bandwidth[machine], fleet.seconds_per_byte[machine] = bandwidth, 8 / bandwidth
