"""Who bears a loss of capacity.

The lowest priorities do first, down to their floors. Then loans from the fragment are recalled,
the least urgent first. Then its devices in an emergency give up their own rates, down to their
floors. Only if the floors do not fit do they shrink, in proportion.
"""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.lending.books import NONE, Device, Fragment, Ledger
from fogline.lending.ledger import recall, touch

_IN_EMERGENCY = 1 << 32  # added to a priority, so that those devices come last
_NO_RANK = 1 << 62


@routine
def fit(ledger: Ledger, number: int) -> None:
    """Make a fragment's cuts add up to its deficit, changing no more rates than it must."""
    fragment, normal, own, lent = ledger.fragments[number], 0, 0, 0
    for at in range(fragment.first + 1, fragment.end):
        device = ledger.devices[at]
        normal += _room(device) if device.place == NONE else 0
        own, lent = own + device.rate - device.floor, lent + device.lent
    surplus = ledger.devices[fragment.first]
    # What is lent from a surplus that has since shrunk must be made good by the devices too.
    missing = fragment.deficit + max(surplus.lent - surplus.rate, 0)
    if missing > normal and lent + surplus.lent:
        _recall_least_urgent(ledger, fragment, missing - normal)
        missing = fragment.deficit + max(surplus.lent - surplus.rate, 0)
    if fragment.deficit > own:
        _shrink_floors(ledger, fragment, fragment.own - fragment.deficit, fragment.own - own)
        return
    rank = _next_rank(ledger, fragment, -1)
    while rank != _NO_RANK:
        missing -= _cut_rank(ledger, fragment, rank, missing)
        rank = _next_rank(ledger, fragment, rank)
    _set_cut(ledger, fragment.first, min(surplus.rate - surplus.lent, 0))


@helper
def _room(device: Device) -> int:
    return device.rate - device.floor - device.lent


@helper
def _rank(device: Device) -> int:
    return device.priority if device.place == NONE else _IN_EMERGENCY + device.urgency


@helper
def _next_rank(ledger: Ledger, fragment: Fragment, after: int) -> int:
    found = _NO_RANK
    for at in range(fragment.first + 1, fragment.end):
        rank = _rank(ledger.devices[at])
        found = rank if after < rank < found else found
    return found


@helper
def _cut_rank(ledger: Ledger, fragment: Fragment, rank: int, missing: int) -> int:
    """Have the devices of one rank bear what they can of `missing`, and return how much."""
    room = borne = 0
    for at in range(fragment.first + 1, fragment.end):
        device = ledger.devices[at]
        if _rank(device) == rank:
            _set_cut(ledger, at, min(device.cut, _room(device)))
            room, borne = room + _room(device), borne + device.cut
    total = min(missing, room)
    more = total > borne
    change, weights = abs(total - borne), room - borne if more else borne
    for at in range(fragment.first + 1, fragment.end):
        device = ledger.devices[at]
        if change and _rank(device) == rank:
            weight = _room(device) - device.cut if more else device.cut
            part = _part(change, weight, weights)
            _set_cut(ledger, at, device.cut + (part if more else -part))
            change, weights = change - part, weights - weight
    return total


@helper
def _shrink_floors(ledger: Ledger, fragment: Fragment, capacity: int, floors: int) -> None:
    _set_cut(ledger, fragment.first, 0)
    for at in range(fragment.first + 1, fragment.end):
        device = ledger.devices[at]
        part = _part(capacity, device.floor, floors)
        _set_cut(ledger, at, device.rate - part)
        capacity, floors = capacity - part, floors - device.floor


@helper
def _part(amount: int, weight: int, weights: int) -> int:
    """One's whole share of what is left to share, such that the rest can always take the rest."""
    even = int(np.round(amount * (weight / weights))) if weight else 0
    return max(min(even, min(weight, amount)), amount - (weights - weight))


@helper
def _set_cut(ledger: Ledger, number: int, cut: int) -> None:
    if ledger.devices[number].cut != cut:
        ledger.devices[number].cut = cut
        touch(ledger, number)


@helper
def _recall_least_urgent(ledger: Ledger, fragment: Fragment, amount: int) -> None:
    while amount > 0:
        chosen, least = NONE, _NO_RANK
        for at in range(fragment.first, fragment.lenders_end):
            number = ledger.devices[at].given
            while number != NONE:
                urgency = ledger.devices[ledger.loans[number].borrower].urgency
                if urgency < least:
                    chosen, least = number, urgency
                number = ledger.loans[number].next_given
        if chosen == NONE:
            return
        # A lender in an emergency keeps what comes back, so only the others' loans make room.
        is_kept = ledger.devices[ledger.loans[chosen].lender].place != NONE
        amount -= recall(ledger, chosen, ledger.loans[chosen].amount if is_kept else amount) * (
            not is_kept
        )
