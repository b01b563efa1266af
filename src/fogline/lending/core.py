"""The lending core: events go in and rates come out. It reads no clock and no file.

Whoever drives it tells it all that happens at one instant, and then calls `settle`. The devices
in `ledger.touched` are then those whose rates may have changed, until `close_instant`.
"""

from fogline.compiled.functions import Hook, call, helper
from fogline.compiled.structs import Ints, Struct
from fogline.lending.books import NONE, Ledger
from fogline.lending.capacity import fit
from fogline.lending.ledger import lend, rate_of, repay, repay_excess, tell, touch

ASK = -1  # in place of the address of `ask`: the driver answers


class Lender(Struct):
    """A policy as compiled code holds it, and the devices that it has yet to be asked about."""

    state: int
    ask: int  # (ledger, device, state) → a lender for all of its need, or NONE
    answered: int  # (ledger, device, state), once that loan is made
    review: int  # (ledger, fragment, is_direct, state), for a fragment in the news
    fit: int  # the address of `FIT`, or 0 where no capacity ever changes
    asking: Ints
    asking_count: int = 0
    asked: int = 0  # of those
    is_settling: bool = False


def _fit_hook(ledger: Ledger, fragment: int) -> None:
    fit(ledger, fragment)
    repay_excess(ledger)


FIT = Hook(_fit_hook)


@helper
def begin(ledger: Ledger, policy: Lender, number: int, priority: int, extra: int) -> None:
    """An emergency starts or, if the device has one, changes its priority and its extra."""
    device = ledger.devices[number]
    if device.place == NONE:
        fragment = ledger.fragments[device.fragment]
        device.place = fragment.first + fragment.emergencies
        ledger.needy[device.place] = number
        fragment.emergencies += 1
        device.emergencies += 1
        policy.asking[policy.asking_count] = number
        policy.asking_count += 1
    device.urgency, device.extra = priority, extra
    _note(ledger, number)


@helper
def end(ledger: Ledger, number: int) -> None:
    """An emergency ends, and every loan for it goes back."""
    device = ledger.devices[number]
    if device.place == NONE:
        return
    repay(ledger, number, device.borrowed)
    fragment = ledger.fragments[device.fragment]
    fragment.emergencies -= 1
    last = ledger.needy[device.place] = ledger.needy[fragment.first + fragment.emergencies]
    ledger.devices[last].place = device.place
    device.place, device.extra = NONE, 0
    _note(ledger, number)


@helper
def set_capacity(ledger: Ledger, number: int, capacity: int) -> None:
    fragment = ledger.fragments[number]
    fragment.deficit = max(fragment.own - capacity, 0)
    fragment.is_unfit = True
    ledger.devices[fragment.first].rate = max(capacity - fragment.own, 0)
    _note(ledger, fragment.first)


@helper
def settle(ledger: Ledger, policy: Lender) -> bool:
    """Fit the capacities, let the policy act, and fit them again.

    It gives False if the driver is to `answer` for the next device in `asking`, and call it again.
    """
    if not policy.is_settling:
        prepare(ledger, policy)
        policy.is_settling, policy.asked = True, 0
        if policy.ask:
            sort_asking(ledger, policy)
    while policy.ask and policy.asked < policy.asking_count:
        number = policy.asking[policy.asked]
        if not ledger.devices[number].need:
            policy.asked += 1
        elif policy.ask == ASK:
            return False
        else:
            answer(ledger, policy, call(policy.ask, (ledger, number, policy.state)))
    conclude(ledger, policy)
    policy.is_settling = False
    return True


@helper
def prepare(ledger: Ledger, policy: Lender) -> None:
    """Fit the capacities, before any policy is asked."""
    if ledger.may_have_excess:
        repay_excess(ledger)
    for at in range(ledger.news_count if policy.fit else 0):
        _fit(ledger, policy, ledger.news[(ledger.news_first + at) % len(ledger.news)])


@helper
def sort_asking(ledger: Ledger, policy: Lender) -> None:
    """The most urgent first."""
    asking, gap = policy.asking, policy.asking_count >> 1
    while gap:  # Shell's sort, which needs no memory
        for at in range(gap, policy.asking_count):
            number = asking[at]
            while at >= gap and _goes_before(ledger, number, asking[at - gap]):
                asking[at], at = asking[at - gap], at - gap
            asking[at] = number
        gap >>= 1


@helper
def answer(ledger: Ledger, policy: Lender, lender: int) -> None:
    number = policy.asking[policy.asked]
    policy.asked += 1
    if lender != NONE:
        lend(ledger, lender, number, ledger.devices[number].need)
    if policy.answered:
        call(policy.answered, (ledger, number, policy.state))


@helper
def conclude(ledger: Ledger, policy: Lender) -> None:
    """Have the policy review the fragments in the news, until its changes make no more."""
    if ledger.may_have_excess:
        repay_excess(ledger)
    policy.asking_count, direct = 0, ledger.news_count
    patience = 1000 * direct + 20 * len(ledger.news)  # after which a restless policy is not heard
    while ledger.news_count:
        number = ledger.news[ledger.news_first]
        ledger.news_first = ledger.news_first + 1 if ledger.news_first + 1 < len(ledger.news) else 0
        ledger.news_count -= 1
        ledger.fragments[number].is_news = False
        if policy.fit:
            _fit(ledger, policy, number)
        if policy.review and patience > 0:
            call(policy.review, (ledger, number, int(direct > 0), policy.state))
            repay_excess(ledger)
        direct, patience = direct - 1, patience - 1


@helper
def close_instant(ledger: Ledger) -> None:
    for at in range(ledger.touched_count):
        device = ledger.devices[ledger.touched[at]]
        device.shown, device.is_touched = rate_of(device), False
    ledger.touched_count = 0


@helper
def _note(ledger: Ledger, number: int) -> None:
    touch(ledger, number)
    if ledger.keeps_news:
        tell(ledger, ledger.devices[number].fragment)


@helper
def _fit(ledger: Ledger, policy: Lender, number: int) -> None:
    fragment = ledger.fragments[number]
    if fragment.is_unfit or fragment.deficit or ledger.devices[fragment.first].cut:
        call(policy.fit, (ledger, number))
        fragment.is_unfit = False


@helper
def _goes_before(ledger: Ledger, one: int, other: int) -> bool:
    lead = ledger.devices[one].urgency - ledger.devices[other].urgency
    return lead > 0 or (lead == 0 and one < other)
