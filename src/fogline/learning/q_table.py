"""A table of Q values that holds only the states that were visited, up to a cap."""

import numpy as np

from fogline.compiled.chance import scramble
from fogline.compiled.functions import helper, kernel
from fogline.compiled.structs import Ints, SingleGrid, Struct

MAX_CELLS = 20_000_000
UNSEEN = -1


class QTable(Struct):
    """A state is known by a hash of 64 bits, so two of a million collide once in 10⁷ tables."""

    values: SingleGrid  # a row for each state, then a spare row
    keys: Ints  # each row's state
    places: Ints  # open addressing: a row's number + 1, or 0
    size: int = 0


def new_q_table(states: int, actions: int) -> QTable:
    states = max(min(states, MAX_CELLS // actions), 1)
    return QTable(
        values=np.zeros((states + 1, actions), np.float32),
        keys=np.zeros(states, np.int64),
        places=np.zeros(2 << states.bit_length(), np.int64),
    )


@helper
def extend_key(key: int, part: int) -> int:
    """The key of a state, with one more of its parts."""
    return np.int64(scramble(np.uint64(key * 0x100000001B3 + part + 1)))  # type: ignore[return-value]


@helper
def find(table: QTable, key: int) -> int:
    """A state's row, or UNSEEN."""
    return table.places[_place(table, key)] - 1


@helper
def new_row(table: QTable, key: int, keep: bool) -> int:
    """A row for the caller to fill: the spare one, unless it is to be kept and there is room."""
    if not keep or table.size == len(table.keys):
        return len(table.keys)
    table.keys[table.size] = key
    table.size += 1
    table.places[_place(table, key)] = table.size
    return table.size - 1


@helper
def move_towards(table: QTable, row: int, action: int, goal: float, alpha: float) -> None:
    """Q ← Q + α (goal − Q). The spare row learns nothing."""
    if row < len(table.keys):
        table.values[row, action] += alpha * (goal - table.values[row, action])


@kernel
def restore(table: QTable, keys: Ints, values: SingleGrid) -> None:
    for saved in range(len(keys)):
        row = new_row(table, keys[saved], True)
        for action in range(values.shape[1]):
            table.values[row, action] = values[saved, action]


@helper
def _place(table: QTable, key: int) -> int:
    wrap = len(table.places) - 1
    place = key & wrap
    while table.places[place] and table.keys[table.places[place] - 1] != key:
        place = (place + 1) & wrap
    return place
