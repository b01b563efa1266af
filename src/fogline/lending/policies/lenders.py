"""How `adaptive` picks lenders: the cheapest class first, and in a class the least disturbance."""

from fogline.compiled.functions import helper, routine
from fogline.lending.books import NEIGHBOURS, NONE, OWN_HIGH, OWN_LOW, Ledger
from fogline.lending.ledger import first_able, lend, rate_of
from fogline.scenario.city import SURPLUS

_TIER = 1 << 32
NO_COST = 1 << 62


@helper
def cost_of(ledger: Ledger, fragment: int, lender: int) -> int:
    """The threshold rule's tier, and then the lender's priority."""
    home, tier = ledger.fragments[fragment], NEIGHBOURS
    if home.first <= lender < home.end:
        tier = OWN_LOW if lender < home.low_end else OWN_HIGH
    return tier * _TIER + ledger.priority[lender] - SURPLUS


@routine
def least_cost(ledger: Ledger, fragment: int) -> int:
    """Of the lenders that a fragment may use and that have anything to spare."""
    home, least = ledger.fragments[fragment], NO_COST
    for at in range(home.shelves, home.shelves_end):
        shelf = ledger.shelves[at]
        if shelf.tier * _TIER >= least:
            break
        lender = first_able(ledger, shelf.first, shelf.end, 1)
        if lender != NONE:
            least = min(least, cost_of(ledger, fragment, lender))
    return least


@routine
def draw(ledger: Ledger, borrower: int, amount: int, in_all: int, under: int) -> int:
    """Borrow up to `amount` at a cost below `under`, and return how much was found.

    `in_all` is what the fragment is about to borrow, this amount included.
    """
    fragment, found = ledger.devices[borrower].fragment, 0
    while found < amount:
        cost = least_cost(ledger, fragment)
        if cost >= under:
            break
        lender = _least_disturbed(ledger, fragment, cost, in_all - found)
        risen = rate_of(ledger.devices[lender]) - ledger.devices[lender].shown
        wanted = amount - found
        lent = borrow(ledger, lender, borrower, min(wanted, risen) if risen > 0 else wanted)
        if not lent:
            break
        found += lent
    return found


@helper
def borrow(ledger: Ledger, lender: int, borrower: int, amount: int) -> int:
    """As `lend`, with a note of how dear the loan is."""
    lent, fragment = lend(ledger, lender, borrower, amount), ledger.devices[borrower].fragment
    if lent:
        cost = cost_of(ledger, fragment, lender)
        ledger.dearest[borrower] = max(ledger.dearest[borrower], cost)
        ledger.fragments[fragment].dearest = max(ledger.fragments[fragment].dearest, cost)
    return lent


@routine
def spare_under(ledger: Ledger, fragment: int, under: int) -> int:
    """All that a fragment could borrow at a cost below `under`."""
    home, total = ledger.fragments[fragment], 0
    for at in range(home.shelves, home.shelves_end):
        for lender in range(ledger.shelves[at].first, ledger.shelves[at].end):
            if ledger.spare[lender]:
                if cost_of(ledger, fragment, lender) >= under:
                    break
                total += ledger.spare[lender]
    return total


@helper
def _least_disturbed(ledger: Ledger, fragment: int, cost: int, amount: int) -> int:
    home, chosen = ledger.fragments[fragment], NONE
    best = (-1, 0, 0)
    for at in range(home.shelves, home.shelves_end):
        shelf = ledger.shelves[at]
        lender = first_able(ledger, shelf.first, shelf.end, 1)
        if lender == NONE or cost_of(ledger, fragment, lender) != cost:
            continue
        priority = ledger.priority[lender]
        while lender < shelf.end and ledger.priority[lender] == priority:
            if ledger.spare[lender]:
                merit = _merit(ledger, lender, amount)
                if merit > best:
                    chosen, best = lender, merit
            lender += 1
    return chosen


@helper
def _merit(ledger: Ledger, lender: int, amount: int) -> tuple[int, int, int]:
    """Best is a lender whose rate has just risen, since lending again undoes a change; then one
    that is changing anyway; then one that covers the most, is lending already, and has had the
    fewest emergencies of its own.
    """
    device = ledger.devices[lender]
    change = rate_of(device) - device.shown
    is_lending = int(device.lent > 0)
    return (
        int(change > 0) + int(change != 0),
        min(ledger.spare[lender], amount),
        (is_lending << 32) - device.emergencies,
    )
