"""What a call's inputs, and its result's readers, add to the forecast for each worker."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from fogline.live.placing.members import Member, Weighed
from fogline.live.placing.on_dask.data import Data
from fogline.live.placing.on_dask.worker import Worker

if TYPE_CHECKING:
    from fogline.live.placing.on_dask.call import Call

_READERS = 3  # of a result, that are looked at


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
    for data in held:
        # A copy pays for itself if it takes less than the tasks that wait for that data would take without it.
        power = sum(member.slots * member.speed for member in homes[data])
        backlog = (len(data.readers) - 1) * (pace or 0.0) / power
        for number, own in enumerate(_seconds_to(data, homes[data], workers)):
            seconds[number] += own
            bias[number] -= own * (2 * own < backlog)
    for reader in readers:
        for number, own in enumerate(_onward(call, reader, workers)):
            bias[number] += own / len(readers)
    return Weighed(size, seconds, bias)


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
        min(seconds - least, bits / rate_between(worker, best)) if worker else 0.0
        for seconds, worker in zip(others, workers, strict=True)
    ]
