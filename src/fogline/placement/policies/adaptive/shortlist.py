"""The few machines worth scoring, so that a task's cost does not grow with a large fleet.

Machines are ranked for a typical task in three ways: by link and speed together, and by each
alone. From each ranking come the best that are busy but have a free slot, and the best that are
idle. To those are added some that took tasks lately, whose queues may be worth joining.
"""

import numpy as np

from fogline.compiled.chance import below
from fogline.compiled.functions import helper, routine
from fogline.compiled.lanes import lowest_bit
from fogline.compiled.structs import IntGrid, Ints, Struct
from fogline.placement.fleet import Fleet, Task, may_take
from fogline.scenario.site import Site

_PARTLY_BUSY, _IDLE, _RECENT, _TRIES = 4, 2, 3, 200


class Shortlist(Struct):
    ranked: IntGrid  # ranking × place: the machine
    place: IntGrid  # ranking × machine
    # Two rows for each ranking, with a bit for each place: partly busy, and idle.
    bits: IntGrid
    lowest: Ints  # for each row, no word before this one has a bit set
    recent: Ints  # a ring of the machines of the latest tasks
    machines: Ints
    count: int = 0


def new_shortlist(site: Site) -> Shortlist:
    sizes = [each.mean for each in site.kinds.sizes if each] or [1e6]
    works = [
        each.mean + each.per_byte * np.mean(sizes) for each in site.kinds.runtimes if each
    ] or [1.0]
    upload, run = 8 * np.mean(sizes) / site.bandwidth + site.latency, np.mean(works) / site.speed
    orders = (upload + run, upload + run / 100, upload / 100 + run)
    ranked = np.unique([np.argsort(order, kind="stable") for order in orders], axis=0).astype(
        np.int64
    )
    idle = np.packbits(np.arange(len(run) + -len(run) % 64) < len(run), bitorder="little").view(
        "<i8"
    )
    return Shortlist(
        ranked=ranked,
        place=np.argsort(ranked, axis=1).astype(np.int64),
        bits=np.array([idle * 0, idle] * len(ranked), np.int64),
        lowest=np.zeros(2 * len(ranked), np.int64),
        recent=np.zeros(int(site.slots.sum()), np.int64),
        machines=np.zeros(len(ranked) * (_PARTLY_BUSY + _IDLE) + _RECENT, np.int64),
    )


@helper
def note_tasks(shortlist: Shortlist, fleet: Fleet, machine: int) -> None:
    """A machine's count of tasks has changed."""
    tasks = fleet.tasks[machine]
    for ranking in range(len(shortlist.ranked)):
        place = shortlist.place[ranking, machine]
        word, bit = place >> 6, 1 << (place & 63)
        for row, holds in (
            (2 * ranking, 0 < tasks < fleet.slots[machine]),
            (2 * ranking + 1, tasks == 0),
        ):
            shortlist.bits[row, word] = shortlist.bits[row, word] & ~bit | bit * holds
            if holds:
                shortlist.lowest[row] = min(shortlist.lowest[row], word)


@helper
def note_choice(shortlist: Shortlist, fleet: Fleet, machine: int) -> None:
    shortlist.recent[fleet.placed % len(shortlist.recent)] = machine


@routine
def draw_up(shortlist: Shortlist, fleet: Fleet, task: Task) -> None:
    shortlist.count = 0
    for row in range(len(shortlist.bits)):
        wanted, tries = shortlist.count + (_IDLE if row & 1 else _PARTLY_BUSY), _TRIES
        word, words = shortlist.lowest[row], shortlist.bits.shape[1]
        while word < words - 1 and not shortlist.bits[row, word]:
            word += 1
        shortlist.lowest[row] = word
        while word < words and shortlist.count < wanted and tries > 0:
            found = shortlist.bits[row, word]
            while found and shortlist.count < wanted:
                _add(
                    shortlist,
                    fleet,
                    task,
                    shortlist.ranked[row >> 1, (word << 6) + lowest_bit(found)],
                )
                found, tries = found & (found - 1), tries - 1
            word += 1
    lately = min(fleet.admitted - fleet.ended, min(fleet.placed, len(shortlist.recent)))
    for _ in range(_RECENT if lately else 0):
        _add(
            shortlist,
            fleet,
            task,
            shortlist.recent[
                (fleet.placed - 1 - below(fleet.chance, lately)) % len(shortlist.recent)
            ],
        )


@helper
def _add(shortlist: Shortlist, fleet: Fleet, task: Task, machine: int) -> None:
    shortlist.machines[shortlist.count] = machine
    shortlist.count += may_take(fleet, machine, task)
