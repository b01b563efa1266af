"""What a lending run keeps as it goes: integrals over time, and a log of rates if it is asked for."""

import numpy as np

from fogline.compiled.functions import helper, kernel
from fogline.compiled.structs import Ints, Row, Rows, Struct, rows
from fogline.lending.books import Ledger
from fogline.lending.ledger import rate_of
from fogline.scenario.city import SURPLUS, City, RateChange


class Level(Row):
    """One priority's sums, in bits."""

    short: float
    wanted: float
    given: float


class _Account(Row):
    """A device as it has stood since a time."""

    since: float
    short: float
    wanted: float
    given: float
    level: int  # of its emergency
    own_level: int


class _Score(Row):
    """How far a fragment's SBM has stood under its number of devices."""

    since: float
    loss: int
    lost: float  # the integral


class Tally(Struct):
    priorities: Ints  # every one that occurs, rising
    levels: Rows[Level]
    accounts: Rows[_Account]
    scores: Rows[_Score]
    rate_changes: int = 0
    log: Rows[RateChange]  # of every row's rate, each surplus too; empty unless it is asked for
    logged: int = 0


def new_tally(city: City, urgencies: Ints, keep_log: bool) -> Tally:
    priorities = np.union1d(city.priority, urgencies).astype(np.int64)
    level = np.searchsorted(priorities, city.priority)
    return Tally(
        priorities=priorities,
        levels=rows(Level, len(priorities)),
        accounts=rows(_Account, len(level), level=level, own_level=level),
        scores=rows(_Score, len(city.fragments)),
        log=rows(RateChange, 4 * len(level) if keep_log else 0),
    )


@helper
def note_instant(tally: Tally, ledger: Ledger) -> None:
    """Count the instant's net changes. It comes just before `close_instant`."""
    for at in range(ledger.touched_count):
        number = ledger.touched[at]
        device, account = ledger.devices[number], tally.accounts[number]
        fragment, score = ledger.fragments[device.fragment], tally.scores[device.fragment]
        _bring_up_to(tally, account, ledger.now)
        rate = rate_of(device)
        account.short = min(device.need, device.extra)
        account.wanted, account.given = device.extra, device.lent
        if tally.priorities[account.level] != device.urgency:
            account.level = np.searchsorted(tally.priorities, device.urgency)
        tally.rate_changes += (rate != device.shown) & (device.priority != SURPLUS)
        score.lost += score.loss * (ledger.now - score.since)
        score.since, score.loss = ledger.now, fragment.unserved + fragment.passed_over
    for sign in range(-1, 2 if len(tally.log) else -1, 2):  # decreases first
        for at in range(ledger.touched_count):
            device = ledger.devices[ledger.touched[at]]
            if (rate_of(device) - device.shown) * sign > 0:
                entry = tally.log[tally.logged]
                entry.time, entry.device, entry.rate = (
                    ledger.now,
                    ledger.touched[at],
                    rate_of(device),
                )
                tally.logged += 1


@kernel
def sum_up(tally: Tally, now: float) -> None:
    """Bring every integral up to a time that is not before the latest instant."""
    for number in range(len(tally.accounts)):
        _bring_up_to(tally, tally.accounts[number], now)
    for number in range(len(tally.scores)):
        score = tally.scores[number]
        score.lost, score.since = score.lost + score.loss * (now - score.since), now


@helper
def _bring_up_to(tally: Tally, account: _Account, now: float) -> None:
    span, level = now - account.since, tally.levels[account.level]
    level.short += account.short * span
    level.wanted += account.wanted * span
    tally.levels[account.own_level].given += account.given * span
    account.since = now
