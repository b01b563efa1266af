"""Pairing heaps, from which any item can leave.

An item is a row of some table with the fields `key` and `order`, by which it is ordered, `child`, `next`
(its sibling) and `previous` (its other sibling or, for a first child, its parent). A new one has no child.
"""

from typing import Any

from fogline.compiled.functions import helper, pick, routine
from fogline.compiled.queues import NONE


@helper
def meld(items: Any, one: int, other: int) -> int:
    """Join two heaps, and give the root."""
    if one == NONE or other == NONE:
        return max(one, other)
    first, second = items[one], items[other]
    wins_tie = (second.key == first.key) & (second.order < first.order)
    root = pick((second.key < first.key) | wins_tie, other, one)
    child, sibling = one + other - root, items[root].child
    items[pick(sibling == NONE, child, sibling)].previous = child
    items[child].next, items[child].previous, items[root].child = sibling, root, child
    return root


@routine
def without(items: Any, root: int, number: int) -> int:
    """Take an item out, and give the root."""
    item, pairs = items[number], NONE
    if number != root:
        if items[item.previous].child == number:
            items[item.previous].child = item.next
        else:
            items[item.previous].next = item.next
        if item.next != NONE:
            items[item.next].previous = item.previous
    one = item.child
    while one != NONE:
        other = items[one].next
        rest = NONE if other == NONE else items[other].next
        pair = meld(items, one, other)
        items[pair].next, pairs, one = pairs, pair, rest
    root = NONE if number == root else root
    while pairs != NONE:
        pair, pairs = pairs, items[pairs].next
        root = meld(items, root, pair)
    return root
