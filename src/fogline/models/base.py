"""What every model has in common: how the engine reaches it, and what it is told of a task."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fogline.compiled.functions import Hook
from fogline.compiled.structs import Row, Rows, Small, Struct, rows

# What a model's hook may be asked, as hook(model, state, what, now, ticket).
START = 0  # take a task, whose claim the engine has filled in
CANCEL = 1  # give up a task that it has, and free what that held
FIRE = 2  # its `next_time` has come. It gives the ticket of the task that is through, or NONE
FORESEE = 3  # set a claim's `seconds` to how long it would take, were it started now
HOLD, RELEASE = (
    4,
    5,
)  # around many STARTs at one instant, so that a network is shared out anew only once


class Model(Row):
    """An optional model. It is compiled when first used, and called through its address."""

    hook: int  # 0 where the scenario does not use it
    state: int
    next_time: float  # which its hook keeps up to date; infinity if it has nothing to do


def models_of(used: Mapping[int, tuple[Hook, Any, float]], count: int) -> Rows[Model]:
    """From the hook, the state and the first time of each that is in use. The caller keeps the states."""
    models = rows(Model, count, next_time=np.inf)
    for rank, (hook, state, first) in used.items():
        np.asarray(models)[rank] = hook.address, state.address, first
    return models


class Claim(Row):
    """One task's use of the model that has it now."""

    amount: float  # bits, or seconds
    not_before: float
    seconds: float  # that it took, once it is through
    order: int  # the task's number, which settles ties
    resource: Small  # the link, device or processor, or the end of a route
    origin: Small  # and its beginning
    event: Small  # in the model's agenda, if that needs one
    next: Small
    previous: Small
    slots: Small
    is_urgent: bool


class Claims(Struct):
    """A claim for each ticket. Models hold this, since the table itself is replaced as it grows."""

    rows: Rows[Claim]
