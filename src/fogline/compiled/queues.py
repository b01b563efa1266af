"""Queues in which the urgent go first, and from which any item can leave at once.

An item is a row of some table, with the fields `next` and `previous`, and is in one queue at a time.
"""

from typing import Any

from fogline.compiled.functions import helper
from fogline.compiled.structs import Row, Small

NONE = -1
EMPTY = {"head": NONE, "tail": NONE, "last_urgent": NONE}


class Queue(Row):
    """Any row that has these fields will do as a queue."""

    head: Small
    tail: Small
    last_urgent: Small


@helper
def push(items: Any, queue: Any, item: int, is_urgent: bool) -> None:
    """Behind all that are as urgent as it."""
    insert(items, queue, item, queue.last_urgent if is_urgent else queue.tail)
    if is_urgent:
        queue.last_urgent = item


@helper
def insert(items: Any, queue: Any, item: int, before: int) -> None:
    """Right behind `before` or, for NONE, at the head."""
    if before == NONE:
        after, queue.head = queue.head, item
    else:
        after, items[before].next = items[before].next, item
    if after == NONE:
        queue.tail = item
    else:
        items[after].previous = item
    items[item].previous, items[item].next = before, after


@helper
def remove(items: Any, queue: Any, item: int) -> None:
    before, after = items[item].previous, items[item].next
    if before == NONE:
        queue.head = after
    else:
        items[before].next = after
    if after == NONE:
        queue.tail = before
    else:
        items[after].previous = before
    if queue.last_urgent == item:
        queue.last_urgent = before


@helper
def first_ordinary(items: Any, queue: Any) -> int:
    """The first that is not urgent, or NONE."""
    return queue.head if queue.last_urgent == NONE else items[queue.last_urgent].next
