"""The pending events of a simulated world, any of which can be moved or cancelled.

Each source of events, such as a slot, has a number and at most one pending time. The sources
play a knockout tournament, so a change replays one path to the root. Unlike a heap's, that path
is known beforehand and needs no branch, which makes it several times faster.
"""

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.structs import Row, Rows, Struct, rows

_ONE = np.uint64(1)


class _Winner(Row):
    time: int  # the bits of a float, which order as integers do since no time is negative
    source: int


class Agenda(Struct):
    leaves: int
    tree: Rows[_Winner]  # node n has the children 2n and 2n + 1; the root is node 1


def new_agenda(sources: int) -> Agenda:
    leaves = 1 << max(sources - 1, 1).bit_length()
    never = np.float64(np.inf).view(np.int64)
    return Agenda(leaves=leaves, tree=rows(_Winner, 2 * leaves, time=never))


@helper
def schedule(agenda: Agenda, source: int, when: float) -> None:
    """Set the time of a source's next event. Infinity cancels it."""
    tree = agenda.tree
    node = np.uint64(agenda.leaves + source)
    time = int(np.float64(when).view(np.int64))
    while node > _ONE:
        tree[node].time, tree[node].source = time, source
        rival = tree[node ^ _ONE]
        source ^= (source ^ rival.source) & -int(rival.time < time)
        time = min(time, rival.time)
        node >>= _ONE
    tree[node].time, tree[node].source = time, source


@helper
def next_time(agenda: Agenda) -> float:
    return float(np.int64(agenda.tree[1].time).view(np.float64))


@helper
def next_source(agenda: Agenda) -> int:
    return agenda.tree[1].source
