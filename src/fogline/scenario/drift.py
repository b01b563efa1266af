"""Links and speeds that change over time: when so much work, begun at some time, is done."""

from collections.abc import Sequence

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.structs import Floats, Ints, Row, Rows, Struct, rows
from fogline.scenario.steps import Steps

STEADY = -1


class _Profile(Row):
    first: int  # of its steps
    end: int
    period: float
    total: float  # done in one period


class Drift(Struct):
    profiles: Rows[_Profile]
    times: Floats
    rates: Floats
    done: Floats  # by each step's time


def new_drift(each: Sequence[Steps | None]) -> tuple[Drift, Ints]:
    """The distinct profiles among these, and each one's number or STEADY."""
    distinct = {steps: number for number, steps in enumerate(dict.fromkeys(filter(None, each)))}
    ends = np.cumsum([len(steps.times) for steps in distinct], dtype=np.int64)
    done = [np.append(0, np.cumsum(steps.rates[:-1] * np.diff(steps.times))) for steps in distinct]
    drift = Drift(
        profiles=rows(
            _Profile,
            len(distinct),
            first=ends - [len(steps.times) for steps in distinct],
            end=ends,
            period=[steps.period for steps in distinct],
            total=[steps.mean * steps.period for steps in distinct],
        ),
        times=np.concatenate([[], *(steps.times for steps in distinct)]),
        rates=np.concatenate([[], *(steps.rates for steps in distinct)]),
        done=np.concatenate([[], *done]),
    )
    return drift, np.array([distinct[steps] if steps else STEADY for steps in each], np.int64)


@routine
def seconds_for(drift: Drift, number: int, steady: float, start: float, amount: float) -> float:
    """How long an amount takes from `start`, at a profile's rates or else at the `steady` one."""
    if number == STEADY or not amount:
        return amount / steady
    profile = drift.profiles[number]
    phase = start % profile.period if profile.period < np.inf else start
    step = _last_under(drift.times, profile, phase, True)
    goal = drift.done[step] + (phase - drift.times[step]) * drift.rates[step] + amount
    loops = max(np.ceil(goal / profile.total) - 1, 0.0)
    if loops:
        goal, phase = goal - loops * profile.total, phase - loops * profile.period
    step = _last_under(drift.done, profile, goal, False)
    rest = (goal - drift.done[step]) / drift.rates[step] if drift.rates[step] else 0.0
    return max(drift.times[step] + rest - phase, 0.0)


@helper
def amount_between(drift: Drift, number: int, steady: float, start: float, end: float) -> float:
    if number == STEADY:
        return steady * (end - start)
    return _done_by(drift, drift.profiles[number], end) - _done_by(
        drift, drift.profiles[number], start
    )


@routine
def _done_by(drift: Drift, profile: _Profile, time: float) -> float:
    loops = np.floor(time / profile.period)
    phase = time - loops * profile.period if loops else time
    step = _last_under(drift.times, profile, phase, True)
    done = drift.done[step] + (phase - drift.times[step]) * drift.rates[step]
    return done + loops * profile.total if loops else done


@helper
def rate_at(drift: Drift, number: int, steady: float, time: float) -> float:
    if number == STEADY:
        return steady
    profile = drift.profiles[number]
    phase = time % profile.period if profile.period < np.inf else time
    return drift.rates[_last_under(drift.times, profile, phase, True)]


@helper
def step_at(drift: Drift, number: int, time: float) -> tuple[int, float]:
    """The step that holds at a time, and when its loop began."""
    profile = drift.profiles[number]
    phase = time % profile.period if profile.period < np.inf else time
    return _last_under(drift.times, profile, phase, True), time - phase


@helper
def step_after(drift: Drift, number: int, step: int, began: float) -> tuple[int, float, float]:
    """The same for the next, and when that comes."""
    profile = drift.profiles[number]
    if step + 1 < profile.end:
        return step + 1, began, began + drift.times[step + 1]
    return profile.first, began + profile.period, began + profile.period


@helper
def _last_under(rising: Floats, profile: _Profile, limit: float, or_equal: bool) -> int:
    low, high = profile.first, profile.end
    while high - low > 1:
        middle = (low + high) >> 1
        if rising[middle] < limit or (or_equal and rising[middle] == limit):
            low = middle
        else:
            high = middle
    return low
