"""The best that any policy could do, by linear programming. It shares no code with the policies."""

import numpy as np
from scipy import optimize, sparse


def may_use(city):
    """Fragment × device: its own lenders, and its neighbours' lenders of their lowest priority."""
    real = city.lends & (city.group >= 0)
    usable = np.zeros((len(city.fragments), len(city.names)), bool)
    for fragment, neighbours in enumerate(city.neighbours):
        usable[fragment] = real & (city.fragment == fragment)
        for other in neighbours:
            theirs = real & (city.fragment == other)
            usable[fragment] |= theirs & (city.priority == city.priority[theirs].min(initial=10**9))
    return usable


def most_served(city, usable, extra, urgent=None):
    """The most that the devices with an `extra` above 0, or the `urgent` among them, can borrow."""
    spare = (city.rate - city.floor) * (extra == 0)
    wants = np.bincount(city.fragment, extra if urgent is None else extra * urgent, len(usable))
    fragment, lender = np.nonzero(usable & (spare > 0) & (wants > 0)[:, None])
    if not len(lender):
        return 0.0
    loans, ones = np.arange(len(lender)), np.ones(len(lender))
    limits = sparse.vstack(
        [
            sparse.coo_array((ones, (lender, loans)), (len(spare), len(loans))),
            sparse.coo_array((ones, (fragment, loans)), (len(wants), len(loans))),
        ]
    )
    return -optimize.linprog(-ones, limits, np.concatenate([spare, wants]), method="highs").fun


def least_unmet(city, events):
    usable, extra, known = may_use(city), np.zeros(len(city.names)), {}
    short = wanted = before = 0.0
    for time, subject, wants in zip(
        events["time"], events["subject"], events["extra"], strict=True
    ):
        if time > before and extra.any():
            if (state := extra.tobytes()) not in known:
                known[state] = most_served(city, usable, extra)
            short += (extra.sum() - known[state]) * (time - before)
            wanted += extra.sum() * (time - before)
        extra[subject], before = max(wants, 0), time
    return short / wanted
