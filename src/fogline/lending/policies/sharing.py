"""How `adaptive` shares a shortage: the higher priority first, and evenly within one."""

from fogline.compiled.functions import helper, routine
from fogline.compiled.structs import Ints, Row, Rows, Struct
from fogline.lending.books import NONE, Ledger

_ABOVE_ALL = 1 << 62


class Claim(Row):
    """A borrower's claim on the lenders that one fragment may use. Amounts are its whole debt."""

    device: int
    rank: int
    least: int  # what it has from other lenders
    most: int
    share: int


class Claims(Struct):
    rows: Rows[Claim]
    count: int = 0
    of_device: Ints  # a guest's claim, or NONE


@routine
def gather(claims: Claims, ledger: Ledger, fragment: int, is_even_with_guests: bool) -> int:
    """List the fragment's own borrowers, and then guests: the others who hold loans from lenders
    that it may use. Returns all that they hold from those lenders.
    """
    home, held = ledger.fragments[fragment], 0
    claims.count = 0
    for at in range(home.first, home.first + home.emergencies):
        device = ledger.devices[ledger.needy[at]]
        _add(claims, ledger.needy[at], 2 * device.urgency, 0, device.borrowed + device.need)
        held += device.borrowed
    for at in range(home.shelves, home.shelves_end):
        for lender in range(ledger.shelves[at].first, ledger.shelves[at].end):
            number = ledger.devices[lender].given if ledger.devices[lender].is_listed else NONE
            while number != NONE:
                loan = ledger.loans[number]
                guest, number = ledger.devices[loan.borrower], loan.next_given
                if guest.fragment != fragment:
                    if claims.of_device[loan.borrower] == NONE:
                        claims.of_device[loan.borrower] = claims.count
                        rank = 2 * guest.urgency + (not is_even_with_guests)
                        _add(claims, loan.borrower, rank, guest.borrowed, guest.borrowed)
                    claims.rows[claims.of_device[loan.borrower]].least -= loan.amount
                    held += loan.amount
    for at in range(home.emergencies, claims.count):
        claims.of_device[claims.rows[at].device] = NONE
    return held


@routine
def share_out(claims: Claims, ledger: Ledger, supply: int) -> None:
    """Set each claim's share."""
    rank = _ABOVE_ALL
    while True:
        below, wanted, deepest = -1, 0, 0
        for at in range(claims.count):
            claim = claims.rows[at]
            if below < claim.rank < rank:
                below, wanted, deepest = claim.rank, 0, 0
            if claim.rank == below:
                wanted, deepest = wanted + claim.most - claim.least, max(deepest, claim.most)
        if below < 0:
            return
        rank, level = below, deepest
        if wanted > supply:  # find the highest level to which all can be filled
            level, too_high = 0, deepest
            while too_high - level > 1:
                middle = (level + too_high) >> 1
                level, too_high = (
                    (middle, too_high) if _fill(claims, rank, middle) <= supply else (level, middle)
                )
        supply -= _fill(claims, rank, level)
        if level < deepest:
            supply -= _hand_out_odd_bits(claims, ledger, rank, level, supply)
        if not supply:
            for at in range(claims.count):
                if claims.rows[at].rank < rank:
                    claims.rows[at].share = claims.rows[at].least
            return


@helper
def _add(claims: Claims, device: int, rank: int, least: int, most: int) -> None:
    claim = claims.rows[claims.count]
    claim.device, claim.rank, claim.least, claim.most = device, rank, least, most
    claims.count += 1


@helper
def _fill(claims: Claims, rank: int, level: int) -> int:
    used = 0
    for at in range(claims.count):
        claim = claims.rows[at]
        if claim.rank == rank:
            claim.share = max(min(level, claim.most), claim.least)
            used += claim.share - claim.least
    return used


@helper
def _hand_out_odd_bits(claims: Claims, ledger: Ledger, rank: int, level: int, bits: int) -> int:
    """What does not divide evenly goes first to those who have it already, to spare a change."""
    left = bits
    for is_second_round in range(2):
        for at in range(claims.count):
            claim = claims.rows[at]
            has_it = ledger.devices[claim.device].borrowed == level + 1
            if (
                left
                and claim.rank == rank
                and claim.share == level < claim.most
                and has_it | is_second_round
            ):
                claim.share, left = level + 1, left - 1
    return bits - left
