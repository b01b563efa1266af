"""The only ways in which bandwidth moves between devices. Whatever a policy asks:

- a loan moves bandwidth and makes none, so the rates never add up to more than the capacity;
- no lender goes under its floor, and a `borrower` never lends;
- only a device in an emergency borrows, no more than it needs, and only from its own fragment or
  a neighbour's help list.
"""

from fogline.compiled.functions import helper, routine
from fogline.compiled.lanes import WIDE, as_bits, block, lowest_bit, ones
from fogline.lending.books import NONE, Device, Ledger, Loan


@helper
def rate_of(device: Device) -> int:
    return device.rate - device.cut - device.lent + device.borrowed


@helper
def spare_of(device: Device) -> int:
    is_able = device.lends & (device.place == NONE)
    return max(device.rate - device.cut - device.floor - device.lent, 0) * is_able


@helper
def _excess(device: Device) -> int:
    return rate_of(device) - device.rate - device.extra


@helper
def may_use(ledger: Ledger, fragment: int, lender: int) -> bool:
    """Whether a lender is in a fragment, or on the help list of one of its neighbours."""
    home = ledger.fragments[fragment]
    if home.first <= lender < home.lenders_end:
        return True
    for at in range(home.shelves, home.shelves_end):
        if ledger.shelves[at].first <= lender < ledger.shelves[at].end:
            return True
    return False


@routine
def lend(ledger: Ledger, lender: int, borrower: int, amount: int) -> int:
    """Lend as much of `amount` as the rules allow, and return how much that was."""
    if not 0 <= borrower < len(ledger.devices):
        return 0
    taker = ledger.devices[borrower]
    if not may_use(ledger, taker.fragment, lender):
        return 0
    amount = min(amount, min(spare_of(ledger.devices[lender]), taker.need))
    if amount <= 0:
        return 0
    number = taker.taken
    while number != NONE and ledger.loans[number].lender != lender:
        number = ledger.loans[number].next_taken
    if number == NONE:
        if ledger.free_loan == NONE and ledger.loans_used == len(ledger.loans):
            return 0
        number = _open(ledger, lender, borrower, amount)
    _move(ledger, ledger.loans[number], amount)
    return amount


@helper
def recall(ledger: Ledger, number: int, amount: int) -> int:
    """Give up to `amount` of a loan back to its lender, and return how much that was."""
    if not 0 <= number < ledger.loans_used:
        return 0
    loan = ledger.loans[number]
    amount = min(amount, loan.amount)
    if amount <= 0:
        return 0
    _move(ledger, loan, -amount)
    if not loan.amount:
        _close(ledger, number)
    return amount


@helper
def repay(ledger: Ledger, borrower: int, amount: int) -> None:
    """Give back so much of what a device has borrowed, its latest loans first."""
    device = ledger.devices[borrower]
    while amount > 0 and device.taken != NONE:
        amount -= recall(ledger, device.taken, amount)


@routine
def repay_excess(ledger: Ledger) -> None:
    """Nobody keeps more than it wants, though it may have got its own rate back or want less."""
    while ledger.may_have_excess:
        ledger.may_have_excess = False
        for at in range(ledger.touched_count):
            repay(ledger, ledger.touched[at], _excess(ledger.devices[ledger.touched[at]]))


@helper
def touch(ledger: Ledger, number: int) -> None:
    """Note that something about a device has changed."""
    device = ledger.devices[number]
    ledger.spare[number] = spare_of(device)
    need = max(-_excess(device), 0) * (device.place != NONE)
    home = ledger.fragments[device.fragment]
    home.lacking += need - device.need
    home.unserved += int(need > 0) - int(device.need > 0)
    device.need = need
    ledger.may_have_excess |= _excess(device) > 0
    ledger.touched[ledger.touched_count] = number
    ledger.touched_count += not device.is_touched
    device.is_touched = True


@helper
def tell(ledger: Ledger, fragment: int) -> None:
    """Put a fragment in the news, unless it is there."""
    if not ledger.fragments[fragment].is_news:
        ledger.fragments[fragment].is_news = True
        at = ledger.news_first + ledger.news_count
        ledger.news[at if at < len(ledger.news) else at - len(ledger.news)] = fragment
        ledger.news_count += 1


@helper
def _move(ledger: Ledger, loan: Loan, amount: int) -> None:
    giver, taker = ledger.devices[loan.lender], ledger.devices[loan.borrower]
    loan.amount += amount
    giver.lent += amount
    taker.borrowed += amount
    touch(ledger, loan.lender)
    touch(ledger, loan.borrower)
    if ledger.keeps_news:
        tell(ledger, giver.fragment)
        tell(ledger, taker.fragment)
    if ledger.history_count < len(ledger.history):
        change = ledger.history[ledger.history_count]
        change.time, change.amount = ledger.now, loan.amount
        change.lender, change.borrower = loan.lender, loan.borrower
        ledger.history_count += 1


@helper
def _open(ledger: Ledger, lender: int, borrower: int, amount: int) -> int:
    number = ledger.free_loan
    if number == NONE:
        number = ledger.loans_used
        ledger.loans_used += 1
    else:
        ledger.free_loan = ledger.loans[number].next_taken
    loan, giver, taker = ledger.loans[number], ledger.devices[lender], ledger.devices[borrower]
    loan.lender, loan.borrower = lender, borrower
    loan.next_given, loan.previous_given = giver.given, NONE
    loan.next_taken, loan.previous_taken = taker.taken, NONE
    if giver.given != NONE:
        ledger.loans[giver.given].previous_given = number
    if taker.taken != NONE:
        ledger.loans[taker.taken].previous_taken = number
    giver.given = taker.taken = number
    home = ledger.fragments[giver.fragment]
    loan.passed_over = count_able(ledger, home.first + 1, giver.peers, amount)
    home.passed_over += loan.passed_over
    return number


@helper
def _close(ledger: Ledger, number: int) -> None:
    loan = ledger.loans[number]
    giver = ledger.devices[loan.lender]
    if loan.next_given != NONE:
        ledger.loans[loan.next_given].previous_given = loan.previous_given
    if loan.previous_given != NONE:
        ledger.loans[loan.previous_given].next_given = loan.next_given
    else:
        giver.given = loan.next_given
    if loan.next_taken != NONE:
        ledger.loans[loan.next_taken].previous_taken = loan.previous_taken
    if loan.previous_taken != NONE:
        ledger.loans[loan.previous_taken].next_taken = loan.next_taken
    else:
        ledger.devices[loan.borrower].taken = loan.next_taken
    ledger.fragments[giver.fragment].passed_over -= loan.passed_over
    loan.next_taken, ledger.free_loan = ledger.free_loan, number


@helper
def able_bits(ledger: Ledger, first: int, end: int, amount: int) -> int:
    """A bit for each of up to 64 lenders from `first`, set if it can spare `amount`."""
    found, count = 0, min(end - first, 64)
    for lane in range(0, count, WIDE):
        found |= as_bits(amount <= ledger.spare[block(first + lane)]) << lane
    return found if count == 64 else found & ((1 << count) - 1)


@helper
def count_able(ledger: Ledger, first: int, end: int, amount: int) -> int:
    count = 0
    for start in range(first, end, 64):
        count += ones(able_bits(ledger, start, end, amount))
    return count


@helper
def first_able(ledger: Ledger, first: int, end: int, amount: int) -> int:
    for start in range(first, end, 64):
        found = able_bits(ledger, start, end, amount)
        if found:
            return start + lowest_bit(found)
    return NONE
