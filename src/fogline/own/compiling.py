"""Compiling a user's function behind the signature of a `Callback`.

None of it is cached on disk, so an edit to the function, to one that it calls, or to a constant
always takes effect.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from fogline.compiled.callback import Callback
from fogline.compiled.functions import call, from_address, helper
from fogline.compiled.structs import numba_type
from fogline.lending.books import NONE, Ledger
from fogline.lending.ledger import may_use
from fogline.own.views import FleetView, LedgerView, TaskView, ViewType, viewer
from fogline.placement.fleet import Fleet, Task, may_take

INVALID = -2
RAISED, MISANSWERED = 1, 2


def _index_of(answer: Any) -> int:
    """A whole number as it is, None as NONE, and anything else as INVALID."""
    if answer is None:
        return NONE
    is_number = isinstance(answer, int | float | np.number) and not isinstance(answer, bool)
    return int(answer) if is_number and abs(answer) < 1e15 and answer == int(answer) else INVALID


@overload(_index_of, strict=False)
def _compiled_index_of(answer: Any) -> Any:
    if isinstance(answer, types.Integer):
        return lambda answer: np.int64(answer)
    if isinstance(answer, types.NoneType):
        return lambda answer: NONE
    if isinstance(answer, types.Optional):
        return lambda answer: NONE if answer is None else _index_of(answer + 0)
    if isinstance(answer, types.Boolean):
        return lambda answer: INVALID
    return lambda answer: int(answer) if abs(answer) < 1e15 and answer == int(answer) else INVALID


@helper
def _lowest_allowed(fleet: Fleet, task: Task, scores: Any) -> int:
    if len(scores) != len(fleet.slots):
        return INVALID
    best = INVALID
    for machine in range(len(scores)):
        if may_take(fleet, machine, task):
            if np.isnan(scores[machine]):
                return INVALID
            if best == INVALID or scores[machine] < scores[best]:
                best = machine
    return best


def _index_or_lowest(fleet: Fleet, task: Task, answer: Any) -> int:
    if getattr(answer, "ndim", None) == 0:
        answer = answer.item()
    is_scores = isinstance(answer, list) or getattr(answer, "ndim", None) == 1
    return (
        _lowest_allowed(fleet, task, np.asarray(answer, float)) if is_scores else _index_of(answer)
    )


@overload(_index_or_lowest, strict=False)
def _compiled_index_or_lowest(fleet: Any, task: Any, answer: Any) -> Any:
    if isinstance(answer, types.List) or getattr(answer, "ndim", None) == 1:
        return lambda fleet, task, answer: _lowest_allowed(fleet, task, answer)
    return lambda fleet, task, answer: _index_of(answer)


@helper
def _take_machine(fleet: Fleet, task: Task, answer: Any, callback: Callback) -> int:
    machine = _index_or_lowest(fleet, task, answer)
    return (
        machine if 0 <= machine < len(fleet.slots) and may_take(fleet, machine, task) else INVALID
    )


@helper
def _take_lender(ledger: Ledger, device: int, answer: Any, callback: Callback) -> int:
    lender = _index_of(answer)
    is_usable = lender != device and may_use(ledger, ledger.devices[device].fragment, lender)
    return lender if lender == NONE or is_usable else INVALID


@helper
def _take_reward(subject: Any, item: Any, answer: Any, callback: Callback) -> int:
    callback.result = float(answer)
    return 0 if np.isfinite(callback.result) else INVALID


@helper
def _take_truth(subject: Any, item: Any, answer: Any, callback: Callback) -> int:
    return 1 if answer == 1 else 0 if answer == 0 else INVALID


@helper
def _take_nothing(subject: Any, item: Any, answer: Any, callback: Callback) -> int:
    return 0


@dataclass(frozen=True)
class Role:
    """What a function is for."""

    subject: type
    take: Callable[..., int]  # checks its answer
    expected: str
    has_argument: bool = False


CHOOSE_MACHINE = Role(
    Fleet,
    _take_machine,
    "a machine that may take the task (up, of its kind, and large enough), or a score for each",
)
CHOOSE_SIDE = Role(Fleet, _take_truth, "True or False")
HEAR_FINISH = Role(Fleet, _take_nothing, "")
SCORE_WAITER = Role(Fleet, _take_reward, "a finite number")
REWARD_PLACEMENT = Role(Fleet, _take_reward, "a finite number", has_argument=True)
CHOOSE_LENDER = Role(Ledger, _take_lender, "another device that it may borrow from, or -1")
REWARD_LENDING = Role(Ledger, _take_reward, "a finite number", has_argument=True)


def compile_for(role: Role, function: Any, state: ViewType | None) -> Any:
    """A C function that calls a snapshot's. Raises what Numba does if it cannot be compiled."""
    is_placing, take = role.subject is Fleet, role.take
    show = viewer((FleetView if is_placing else LedgerView)._numba_type_)
    show_item = viewer(TaskView._numba_type_) if is_placing else int
    state_at: Any = state and from_address(state)
    callers = {
        "array": lambda subject, item, held: function(subject, item, state_at(held.state)._array),
        "fields": lambda subject, item, held: function(subject, item, state_at(held.state)),
        "argument": lambda subject, item, held: function(subject, item, held.argument),
        "plain": lambda subject, item, held: function(subject, item),
    }
    shape = "argument" if role.has_argument else "plain"
    ask: Any = helper(
        callers[("array" if "_array" in state.fields else "fields") if state else shape]
    )

    def guarded(subject: Any, item: Any, callback: Callback) -> int:
        try:
            given = ask(show(subject), show_item(item), callback)
            answer, fault = take(subject, item, given, callback), MISANSWERED
        except Exception:
            answer, fault = INVALID, RAISED
        if answer != INVALID:
            return answer
        callback.fault = fault
        return call(callback.plain, (subject, item, callback))

    item = numba_type(Task if is_placing else int)
    signature = types.int64(numba_type(role.subject), item, numba_type(Callback))
    return numba.cfunc(signature, error_model="numpy")(guarded)


def reason(error: Exception) -> str:
    """The line of Numba's long complaint that says what it met, and where."""
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    passing = (
        "Failed in",
        "No implementation of function Function(<function",
        ">>>",
        "There are",
        "- Of",
        "Overload",
        "With arg",
        "Rejected",
        "TypingError: Failed",
    )
    said = next(
        (line for line in lines if line and not line.startswith(passing)), type(error).__name__
    )
    places = [
        found for line in lines if (found := re.match(r'File ".*?([^/\\]+)", line (\d+)', line))
    ]
    own = [place for place in places if place[1] != "compiling.py"]
    return said[:200].rstrip(".:") + (f" ({own[0][1]}, line {own[0][2]})" if own else "")
