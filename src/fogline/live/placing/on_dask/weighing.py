"""What a call's inputs, and its result's readers, add to the forecast for each worker."""

from collections.abc import Sequence
from itertools import islice
from operator import add
from typing import TYPE_CHECKING

from fogline.live.placing.members import Member, Weighed
from fogline.live.placing.on_dask.data import Data
from fogline.live.placing.on_dask.worker import Worker

if TYPE_CHECKING:
    from fogline.live.placing.on_dask.call import Call

_READERS = 3  # of a result, that are looked at
# A copy that could be done without counts so many times again. To a machine that has work it counts the
# square of that, since it would end one task sooner at the cost of the others.
_RELUCTANCE = 8.0


def rate_between(source: Worker, target: Worker) -> float:
    """As measured, and until then that of the slower one's link to us."""
    assert source.member is not None and target.member is not None
    return target.rates_from.get(source.name) or min(
        source.member.bandwidth, target.member.bandwidth
    )


def weigh(call: "Call", members: Sequence[Member], pace: float | None) -> Weighed | None:
    """None for a call that is a plain task. `pace` is its kind's run time at speed 1, if that is known."""
    homes = {data: _homes(data) for data in call.packed.inputs}
    for data in homes:
        data.placed[call] = None
    held = [data for data, own in homes.items() if own]
    readers = list(islice(call.result.readers, _READERS))
    common = [data for data in homes if len(data.readers) > 1]
    if not (held or readers or common):
        return None
    workers = [call.calls.workers.get(member) for member in members]
    size = call.packed.size + sum(data.size for data in homes if not homes[data])
    seconds, bias = [0.0] * len(members), [0.0] * len(members)
    times = {data: _seconds_to(data, homes[data], workers) for data in held}
    for data in held:
        free_up_to = _worth_copying(data, homes[data], pace)
        for number, own in enumerate(times[data]):
            seconds[number] += own
            bias[number] -= own * (own < free_up_to)
    if (
        min(map(add, seconds, bias), default=0.0) < 1e-9
    ):  # some machine needs nothing for this task alone
        for number, member in enumerate(members):
            is_idle = len(member.jobs) < member.slots
            bias[number] += (seconds[number] + bias[number]) * (
                _RELUCTANCE if is_idle else _RELUCTANCE**2
            )
    for reader in readers:
        for number, own in enumerate(_onward(call, reader, workers)):
            bias[number] += own / len(readers)
    return Weighed(size, seconds, bias)


def _worth_copying(data: Data, homes: set[Member], pace: float | None) -> float:
    """The seconds that a copy is worth: half of what its readers would take where it is.

    Until their pace is known, many readers are worth a copy that takes about as long as the first.
    """
    slots, others = sum(each.slots * each.speed for each in homes), len(data.readers) - 1
    if pace is None:
        return 1.5 * 8 * data.size / max(each.bandwidth for each in homes) * (others > 2 * slots)
    return others * pace / slots / 2


def _homes(data: Data) -> set[Member]:
    """The machines that have it, or have a task that will bring it."""
    bringing = {each.job.member for each in data.placed}
    return {member for member in (*bringing, *(w.member for w in data.copies)) if member}


def _seconds_to(data: Data, homes: set[Member], workers: Sequence[Worker | None]) -> list[float]:
    def rate_to(worker: Worker) -> float:
        assert worker.member is not None
        sources = () if data.content else data.copies
        return max(
            (rate_between(each, worker) for each in sources), default=worker.member.bandwidth
        )

    return [8 * data.size / rate_to(w) if w and w.member not in homes else 0.0 for w in workers]


def _onward(call: "Call", reader: "Call", workers: Sequence[Worker | None]) -> list[float]:
    """For each worker: either the reader's other inputs come to it, or the result goes to where those are.

    The result is taken to be as large as its kind's last, or else as its own input.
    """
    others = [0.0] * len(workers)
    for data in islice(reader.packed.inputs, 16):
        if data is not call.result and data.size:
            others = [
                a + b for a, b in zip(others, _seconds_to(data, _homes(data), workers), strict=True)
            ]
    known = [(seconds, worker) for seconds, worker in zip(others, workers, strict=True) if worker]
    if not known:
        return others
    least, best = min(known, key=lambda each: each[0])
    bits = 8 * call.calls.result_sizes.get(call.job.kind, call.job.size)
    return [
        min(seconds - least, 2 * bits / rate_between(worker, best)) if worker else 0.0
        for seconds, worker in zip(others, workers, strict=True)
    ]
