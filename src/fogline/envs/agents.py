"""An agent that was trained in an environment, as a policy for `compare`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fogline.envs import lending
from fogline.envs import observations as shown
from fogline.envs.copies import PLAYED
from fogline.errors import InputError
from fogline.own.definition import OwnPolicy
from fogline.own.views import behind


def agent_policy(
    act: Callable[[Any, Any], Any],
    name: str = "agent",
    *,
    decision: str = "placement",
    observation: str = "paper",
    chooses_side: bool = False,
) -> OwnPolicy:
    """`act(observation, mask)` gives an action, as it would in the environment.

    `chooses_side` is for an agent that was trained where devices can run their own tasks.
    """
    if decision not in ("placement", "lending") or observation not in ("paper", "rich"):
        raise InputError(
            'The decision is "placement" or "lending", and the observation "paper" or "rich".'
        )
    is_rich = observation == "rich"

    def ask(
        look: Callable[..., None], subject: Any, item: Any, numbers: int, actions: int
    ) -> tuple[Any, int]:
        seen, mask = np.zeros(numbers, np.float32), np.zeros(actions, bool)
        look(behind(subject), item, seen, mask, is_rich)
        action = int(act(seen, mask.copy()))
        if not 0 <= action < actions:
            raise ValueError(f"the action {action} is not from 0 to {actions - 1}")
        return mask, action

    def place(fleet: Any, task: Any, is_side: bool = False) -> int:
        count, each = len(fleet.slots), shown.width_of(behind(fleet), is_rich)
        sizes = (
            each * count + shown.FOR_SIDES * chooses_side,
            count + len(shown.SIDES) * chooses_side,
        )
        look = partial(shown.look, is_side=is_side)
        return shown.allowed_from(*ask(look, fleet, behind(task), *sizes))

    def lend(ledger: Any, device: int) -> int:
        count, each = len(ledger.devices), lending.RICH if is_rich else lending.PAPER
        return lending.lender_for(*ask(lending.look, ledger, device, each * count, count + 1))

    def runs_here(fleet: Any, task: Any) -> bool:
        return place(fleet, task, True) > len(fleet.slots)

    return OwnPolicy(
        decision,
        name,
        place if decision == "placement" else lend,
        runs_here=runs_here if chooses_side else None,
        compiled=False,
        trained_on=tuple(PLAYED),
    )
