"""The state of the ledger. Rates are whole bits a second, so that its sums are exact."""

import numpy as np

from fogline.compiled.chance import Chance, chance_from
from fogline.compiled.lanes import WIDE
from fogline.compiled.structs import Ints, Row, Rows, Small, Struct, rows
from fogline.errors import InputError
from fogline.scenario.city import SURPLUS, City

NONE = -1
OWN_LOW, NEIGHBOURS, OWN_HIGH = range(3)  # the tiers of the threshold rule
MAX_SHELVES = 5_000_000


class Device(Row):
    rate: int  # its own
    floor: int
    cut: int  # its part of a loss of capacity
    lent: int
    borrowed: int
    extra: int  # that it wants now
    need: int  # what it lacks of its own rate and its extra; outside an emergency, nothing
    shown: int  # its rate at the end of the last instant
    priority: Small  # its own; as a lender it always has this one
    urgency: Small  # the priority of its emergency
    fragment: Small
    peers: Small  # the first lender in its fragment that has its priority
    place: Small  # in `Ledger.needy`, or NONE if it is not in an emergency
    given: Small  # the first of the loans that it has made
    taken: Small
    emergencies: Small  # so far
    lends: bool
    borrows: bool
    is_listed: bool  # on its fragment's help list, whenever it has bandwidth to spare
    is_touched: bool  # in this instant


class Fragment(Row):
    first: int  # its surplus, which its lenders and then its other devices follow
    lenders_end: int
    end: int
    shelves: int  # the first of them
    shelves_end: int
    low_end: int  # of its lenders under the threshold
    emergencies: int  # now
    lacking: int  # the sum of its devices' needs
    own: int  # the sum of its devices' own rates
    deficit: int  # how far its capacity is under that
    unserved: int  # devices in an emergency that need something
    passed_over: int  # summed over the standing loans between its own devices
    dearest: int  # at least the cost of any loan that its devices have taken, for `adaptive`
    is_unfit: bool  # its capacity has changed since its cuts were worked out
    is_news: bool


class Shelf(Row):
    """Adjacent lenders, lowest priority first. A fragment's shelves are in the order to ask."""

    first: int
    end: int
    tier: int
    fragment: int


class Loan(Row):
    amount: int
    lender: Small
    borrower: Small
    next_given: Small
    previous_given: Small
    next_taken: Small
    previous_taken: Small
    passed_over: Small  # Eq 4: the able lenders of lower priority, when it was made


class Change(Row):
    """A loan's new amount."""

    time: float
    amount: int
    lender: Small
    borrower: Small


class Ledger(Struct):
    now: float = 0.0
    chance: Chance
    devices: Rows[Device]
    priority: Ints  # as in `devices`, but compact for scans
    dearest: Ints  # as `Fragment.dearest`, for each device
    spare: Ints  # what each device could lend now
    fragments: Rows[Fragment]
    shelves: Rows[Shelf]
    needy: Ints  # each fragment's devices in an emergency, from its `first` on

    loans: Rows[Loan]
    free_loan: int = NONE
    loans_used: int = 0  # ever, at once

    touched: Ints  # the devices that this instant has touched
    touched_count: int = 0
    may_have_excess: bool = False  # one of them has borrowed, and got some of its own rate back
    keeps_news: bool = True  # only a policy that reviews, or a changing capacity, needs it
    news: Ints  # a ring of the fragments in which something changed since they were last read
    news_first: int = 0
    news_count: int = 0

    history: Rows[Change]  # the earliest changes, for a timeline
    history_count: int = 0


def new_ledger(city: City, rng: np.random.Generator, history: int = 0) -> Ledger:
    count, numbers = len(city.names), np.arange(len(city.fragments))
    first = np.searchsorted(city.fragment, numbers)

    def ends(holds: np.ndarray) -> Ints:
        return first + np.bincount(city.fragment[holds], minlength=len(first))

    lowest = city.priority[np.minimum(first + 1, count - 1)][city.fragment]
    is_surplus = city.priority == SURPLUS
    is_listed = city.lends & (is_surplus | (city.priority == lowest))
    lenders_end = ends(city.lends)
    low_end = ends(city.lends & (is_surplus | (city.priority < city.threshold[city.fragment])))
    shelves, counts = _shelves(city, first, low_end, lenders_end, ends(is_listed))
    starts_class = np.diff(city.priority, prepend=SURPLUS - 1) != 0
    pairs = np.add.reduceat(shelves["end"] - shelves["first"], np.cumsum(counts) - counts)
    most_loans = int(pairs[city.fragment] @ city.borrows)
    spare = np.zeros(count + WIDE, np.int64)[:count]  # a scan's last block reads past the end
    spare[:] = (city.rate - city.floor) * city.lends
    return Ledger(
        chance=chance_from(rng),
        devices=rows(
            Device,
            count,
            **{name: getattr(city, name) for name in ("rate", "floor", "priority", "fragment")},
            shown=city.rate,
            urgency=city.priority,
            peers=np.maximum.accumulate(np.arange(count) * (starts_class | is_surplus)),
            place=NONE,
            given=NONE,
            taken=NONE,
            lends=city.lends,
            borrows=city.borrows,
            is_listed=is_listed,
        ),
        priority=city.priority,
        dearest=np.zeros(count, np.int64),
        spare=spare,
        fragments=rows(
            Fragment,
            len(first),
            first=first,
            lenders_end=lenders_end,
            end=np.append(first[1:], count),
            shelves=np.cumsum(counts) - counts,
            shelves_end=np.cumsum(counts),
            low_end=low_end,
            own=np.add.reduceat(city.rate, first),
        ),
        shelves=shelves,
        needy=np.zeros(count, np.int64),
        # Memory that is never written costs nothing, so there is room for far more than is usual.
        loans=rows(Loan, min(most_loans, 20 * count + 1_000_000) + 1),
        touched=np.zeros(count + 1, np.int64),
        news=np.zeros(len(first), np.int64),
        history=rows(Change, history),
    )


def _shelves(
    city: City, first: Ints, low_end: Ints, lenders_end: Ints, listed_end: Ints
) -> tuple[Rows[Shelf], Ints]:
    """Every fragment's shelves, and how many each has."""
    if sum(map(len, city.neighbours)) > MAX_SHELVES:
        raise InputError(
            f"The fragments have more than the limit of {MAX_SHELVES:,} neighbours in all."
        )
    starts, lists = first.tolist(), listed_end.tolist()
    lowest = city.priority[listed_end - 1].tolist()
    found, counts = [], []
    for start, low, end, others in zip(
        starts, low_end.tolist(), lenders_end.tolist(), city.neighbours, strict=True
    ):
        shelves = [(start, low, OWN_LOW)]
        shelves += [
            (starts[n], lists[n], NEIGHBOURS) for n in sorted(others, key=lowest.__getitem__)
        ]
        shelves += [(low, end, OWN_HIGH)] * (low < end)
        found += shelves
        counts.append(len(shelves))
    start, end, tier = np.array(found).T
    return rows(
        Shelf, len(found), first=start, end=end, tier=tier, fragment=city.fragment[start]
    ), np.array(counts)
