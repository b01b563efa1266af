"""The default lending policy, which leaves nobody short while a lender has bandwidth to spare.

Whenever something changes in a fragment, it mends that fragment and its neighbours, starting from
the loans that stand, so that few rates change and an event's cost does not grow with the city.
"""

import numpy as np

from fogline.compiled.functions import Hook, helper, routine
from fogline.compiled.structs import rows
from fogline.lending.books import NEIGHBOURS, NONE, Ledger
from fogline.lending.ledger import may_use, rate_of, recall
from fogline.lending.policies.base import HEURISTICS, Policy
from fogline.lending.policies.lenders import NO_COST, borrow, cost_of, draw, least_cost, spare_under
from fogline.lending.policies.sharing import Claim, Claims, gather, share_out
from fogline.scenario.city import City

_CROWD = 32  # borrowers in one shortage, past which finding the best lender for each costs too much
_SPLINTERS = 3  # loans for each borrower and lender, past which a crowd's are made afresh


def ask(ledger: Ledger, device: int, claims: Claims) -> int:
    """A lender in an emergency gets its own back. The review then finds what it needs."""
    while ledger.devices[device].given != NONE:
        recall(ledger, ledger.devices[device].given, ledger.devices[device].lent)
    return NONE


def review(ledger: Ledger, fragment: int, is_direct: int, claims: Claims) -> None:
    """`is_direct` tells an event's own fragment from one that its effects have reached."""
    home = ledger.fragments[fragment]
    for at in range(home.shelves, home.shelves_end):
        shelf = ledger.shelves[at]
        if at == home.shelves or shelf.tier == NEIGHBOURS:
            _mend(ledger, shelf.fragment, is_direct > 0, claims)


@helper
def _mend(ledger: Ledger, fragment: int, is_direct: bool, claims: Claims) -> None:
    if not _top_up(ledger, fragment):
        _move_to_cheaper_lenders(ledger, fragment)
        return
    supply, own = (
        gather(claims, ledger, fragment, is_direct),
        ledger.fragments[fragment].emergencies,
    )
    if claims.count > own and _move_guests_away(ledger, fragment, claims):
        if not _top_up(ledger, fragment):
            return
        supply = gather(claims, ledger, fragment, is_direct)
    # Evening out with guests beyond the event's neighbours would ripple through the whole city.
    share_out(claims, ledger, supply)
    is_crowd = own > _CROWD
    starts_afresh = is_crowd and _is_splintered(ledger, fragment)
    for at in range(claims.count):
        claim = claims.rows[at]
        kept = 0 if starts_afresh and at < own else claim.share
        _give_back(ledger, fragment, claim.device, ledger.devices[claim.device].borrowed - kept)
    if is_crowd:
        _pour(ledger, fragment, claims)
        return
    for at in range(own):
        lacks = claims.rows[at].share - ledger.devices[claims.rows[at].device].borrowed
        draw(ledger, claims.rows[at].device, lacks, lacks, NO_COST)


@helper
def _is_splintered(ledger: Ledger, fragment: int) -> bool:
    """Evening out gives each borrower a sliver of each lender, until every event has many to visit.

    Made afresh, the same rates need no more loans than there are borrowers and lenders.
    """
    home, loans = ledger.fragments[fragment], 0
    for at in range(home.first, home.first + home.emergencies):
        number = ledger.devices[ledger.needy[at]].taken
        while number != NONE:
            number, loans = ledger.loans[number].next_taken, loans + 1
    for at in range(home.shelves, home.shelves_end):
        loans -= _SPLINTERS * (ledger.shelves[at].end - ledger.shelves[at].first)
    return loans > _SPLINTERS * home.emergencies


@routine
def _pour(ledger: Ledger, fragment: int, claims: Claims) -> None:
    """Bring a fragment's own borrowers up to their shares, in one walk over them and the lenders.

    A shortage takes all that is spare, so no search for the best lender would change a rate. Where
    some may be left for guests, what has just come back goes out first.
    """
    home, at = ledger.fragments[fragment], 0
    for is_second_walk in range(claims.count == home.emergencies, 2):
        for place in range(home.shelves, home.shelves_end):
            for lender in range(ledger.shelves[place].first, ledger.shelves[place].end):
                spare, device = ledger.spare[lender], ledger.devices[lender]
                left = spare if is_second_walk else min(spare, rate_of(device) - device.shown)
                while left > 0 and at < home.emergencies:
                    claim = claims.rows[at]
                    lacks = claim.share - ledger.devices[claim.device].borrowed
                    lent = borrow(ledger, lender, claim.device, min(left, lacks))
                    left, at = left - lent, at + (lent >= lacks or not lent)


@routine
def _top_up(ledger: Ledger, fragment: int) -> int:
    """Lend what is spare to those who are short. Returns what they still lack."""
    home = ledger.fragments[fragment]
    at = home.first + home.emergencies
    while home.lacking:  # the latest emergencies, which are the likeliest, are last in the list
        at -= 1
        need = ledger.devices[ledger.needy[at]].need
        if need and draw(ledger, ledger.needy[at], need, home.lacking, NO_COST) < need:
            break
    return home.lacking


@helper
def _move_guests_away(ledger: Ledger, fragment: int, claims: Claims) -> bool:
    """A guest with other lenders to turn to makes way, whatever its priority, and loses nothing."""
    lacking, has_moved = ledger.fragments[fragment].lacking, False
    counted, elsewhere = NONE, 0  # the latest guest's fragment, and what that could borrow
    for at in range(ledger.fragments[fragment].emergencies, claims.count):
        claim = claims.rows[at]
        if counted != ledger.devices[claim.device].fragment:
            counted = ledger.devices[claim.device].fragment
            elsewhere = spare_under(ledger, counted, NO_COST)
        amount = min(min(lacking, claim.most - claim.least), elsewhere)
        if amount > 0:
            _give_back(ledger, fragment, claim.device, amount)
            lacking, has_moved, counted = _top_up(ledger, fragment), True, NONE
            draw(ledger, claim.device, amount, amount, NO_COST)
    return has_moved


@routine
def _give_back(ledger: Ledger, fragment: int, borrower: int, amount: int) -> None:
    """Return so much of a device's loans from the lenders that a fragment may use."""
    number = ledger.devices[borrower].taken
    while amount > 0 and number != NONE:
        following = ledger.loans[number].next_taken
        if may_use(ledger, fragment, ledger.loans[number].lender):
            amount -= recall(ledger, number, amount)
        number = following


@helper
def _move_to_cheaper_lenders(ledger: Ledger, fragment: int) -> None:
    """When a loan comes back to a cheap lender, a dearer one is relieved in its place."""
    home = ledger.fragments[fragment]
    while home.dearest:
        cheapest = least_cost(ledger, fragment)
        if cheapest >= home.dearest:
            return
        bounds, borrower = ledger.dearest[home.first : home.end], home.first
        home.dearest = bounds.max()
        while ledger.dearest[borrower] != home.dearest:
            borrower += 1
        dearest, cost, number = NONE, 0, ledger.devices[borrower].taken
        while number != NONE:
            this = cost_of(ledger, fragment, ledger.loans[number].lender)
            if this > cost:
                dearest, cost = number, this
            number = ledger.loans[number].next_taken
        ledger.dearest[borrower] = cost
        if cheapest < cost == home.dearest:
            amount = recall(ledger, dearest, spare_under(ledger, fragment, cost))
            if not draw(ledger, borrower, amount, amount, cost):
                return


def _new_claims(city: City) -> Claims:
    count = len(city.names)
    return Claims(rows=rows(Claim, count), of_device=np.full(count, NONE, np.int64))


HEURISTICS["adaptive"] = Policy("adaptive", Hook(ask), review=Hook(review), new_state=_new_claims)
