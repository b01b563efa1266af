"""The pending events of a simulated world, any of which can be moved or cancelled.

Events play a knockout tournament, so a change replays one path to the root. Unlike a heap's,
that path is known beforehand and needs no branch, which makes it several times faster. Only as
much of the tree is used as the most events pending at once have needed.
"""

import numpy as np

from fogline.compiled.functions import helper, pick
from fogline.compiled.structs import Ints, Row, Rows, Struct, rows

_ONE = np.uint64(1)


class _Winner(Row):
    time: float
    event: int


class Agenda(Struct):
    tree: Rows[_Winner]  # node n has the children 2n and 2n + 1; event e is leaf `leaves + e`
    leaves: int
    root: int  # of the part in use
    room: int = 1  # the leaves under it
    pending: int = 0
    unused: Ints  # a stack of event numbers, from `pending` on
    subject: Ints  # what each event is about


def new_agenda(most_pending: int) -> Agenda:
    leaves = 1 << most_pending.bit_length()
    return Agenda(
        tree=rows(_Winner, 2 * leaves, time=np.inf),
        leaves=leaves,
        root=leaves,
        unused=np.arange(leaves, dtype=np.int64),
        subject=np.zeros(leaves, np.int64),
    )


def standing(count: int) -> Agenda:
    """An agenda whose events are the numbers under `count`, which are scheduled but never cancelled."""
    agenda = new_agenda(count)
    agenda.room = 1 << max(count - 1, 0).bit_length()
    agenda.root, agenda.pending = agenda.leaves // agenda.room, count
    return agenda


def with_room(agenda: Agenda, most_pending: int) -> Agenda:
    """The same events, with room for more."""
    if most_pending < agenda.leaves:
        return agenda
    larger, width = new_agenda(most_pending), 1
    larger.room, larger.pending = agenda.room, agenda.pending
    larger.root = larger.leaves // agenda.room
    larger.unused[: agenda.leaves], larger.subject[: agenda.leaves] = agenda.unused, agenda.subject
    old, new = np.asarray(agenda.tree), np.asarray(larger.tree)
    while width <= agenda.room:  # level by level
        new[larger.root * width :][:width] = old[agenda.root * width :][:width]
        width *= 2
    return larger


@helper
def reserve(agenda: Agenda, subject: int) -> int:
    """A new event about `subject`, which does not happen until it is scheduled."""
    if agenda.pending == agenda.room:
        old, new = agenda.tree[agenda.root], agenda.tree[agenda.root >> 1]
        new.time, new.event = old.time, old.event
        agenda.root, agenda.room = agenda.root >> 1, agenda.room << 1
    event = agenda.unused[agenda.pending]
    agenda.pending += 1
    agenda.subject[event] = subject
    return event


@helper
def schedule(agenda: Agenda, event: int, time: float) -> None:
    """Set or change the time of an event."""
    tree, root = agenda.tree, np.uint64(agenda.root)
    node = np.uint64(agenda.leaves + event)
    while node != root:
        tree[node].time, tree[node].event = time, event
        rival = tree[node ^ _ONE]
        time, event = min(time, rival.time), pick(rival.time < time, rival.event, event)
        node >>= _ONE
    tree[node].time, tree[node].event = time, event


@helper
def cancel(agenda: Agenda, event: int) -> None:
    """Remove an event, whether or not its time has come. Its number may be given out again."""
    agenda.pending -= 1
    agenda.unused[agenda.pending] = event
    schedule(agenda, event, np.inf)


@helper
def next_time(agenda: Agenda) -> float:
    """Infinity if nothing is scheduled."""
    return agenda.tree[agenda.root].time


@helper
def next_event(agenda: Agenda) -> int:
    return agenda.tree[agenda.root].event
