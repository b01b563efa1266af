"""The baselines. Each asks once, for one lender that covers the whole need, and never recalls."""

from fogline.compiled.chance import below
from fogline.lending.books import NEIGHBOURS, NONE, Ledger
from fogline.lending.ledger import count_able, first_able
from fogline.lending.policies.base import heuristic


@heuristic
def random(ledger: Ledger, device: int) -> int:
    """Any such lender, but a neighbour's only if none of its own under the threshold is."""
    need, home = ledger.devices[device].need, ledger.fragments[ledger.devices[device].fragment]
    may_ask_neighbours = first_able(ledger, home.first, home.low_end, need) == NONE
    chosen, seen = NONE, 0
    for at in range(home.shelves, home.shelves_end):
        shelf = ledger.shelves[at]
        if shelf.tier != NEIGHBOURS or may_ask_neighbours:
            able = count_able(ledger, shelf.first, shelf.end, need)
            seen += able
            skip = below(ledger.chance, seen)
            if skip < able:
                chosen = shelf.first - 1
                while skip >= 0:
                    chosen += 1
                    skip -= ledger.spare[chosen] >= need
    return chosen


@heuristic
def lowest_first(ledger: Ledger, device: int) -> int:
    """The lowest priority under the threshold, or else on a neighbour's list, or else at all."""
    need, home = ledger.devices[device].need, ledger.fragments[ledger.devices[device].fragment]
    for at in range(home.shelves, home.shelves_end):
        lender = first_able(ledger, ledger.shelves[at].first, ledger.shelves[at].end, need)
        if lender != NONE:
            return lender
    return NONE
