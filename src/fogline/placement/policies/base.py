"""What a placement policy is, and the few helpers that most heuristics are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fogline.compiled.chance import below
from fogline.compiled.functions import Hook, helper, vectorised
from fogline.compiled.lanes import bits
from fogline.compiled.structs import Struct
from fogline.placement.core import Hooks
from fogline.placement.fleet import Fleet, Task, may_take
from fogline.scenario.placement import MAX_MACHINES, Placement
from fogline.scenario.site import Site

_MACHINE_BITS = (1 << MAX_MACHINES.bit_length()) - 1

NewState = Callable[[Site, Placement, np.random.Generator], Struct]


@dataclass(frozen=True)
class Policy:
    """Compiled functions of (fleet, task) or, for a policy with a state, (fleet, task, state)."""

    name: str
    choose: Hook | None
    new_state: NewState | None = None
    placed: Hook | None = None
    finished: Hook | None = None
    uploaded: Hook | None = None
    goes_next: Hook | None = None
    is_blind: bool = False  # as in `Hooks`
    # (fleet, run, state), when a workflow begins and after each of its steps. If it gives 1, the steps
    # that are yet to be placed follow their trials.
    plans: Hook | None = None
    rehearses: bool = False  # whether that needs `Workflows.rehearse`

    def bind(self, state: Struct | None) -> Hooks:
        """The caller keeps `state` alive for as long as the result is in use."""
        return Hooks(
            state=state.address if state else 0,
            choose=self.choose.address if self.choose else 0,
            placed=self.placed.address if self.placed else 0,
            uploaded=self.uploaded.address if self.uploaded else 0,
            is_blind=self.is_blind,
            goes_next=self.goes_next.address if self.goes_next else 0,
            finished=self.finished.address if self.finished else 0,
        )


HEURISTICS: dict[str, Policy] = {}


def heuristic(
    state: NewState | None = None,
    finished: Callable[..., None] | None = None,
    is_blind: bool = False,
) -> Callable[[Callable[..., int]], Policy]:
    """Register a function as the policy of the same name."""

    def register(choose: Callable[..., Any]) -> Policy:
        name = choose.__name__.replace("_", "-")
        HEURISTICS[name] = Policy(
            name, Hook(choose), state, finished=finished and Hook(finished), is_blind=is_blind
        )
        return HEURISTICS[name]

    return register


@helper
def any_machine(fleet: Fleet, task: Task) -> int:
    """One of the machines that may take a task, at random."""
    return fleet.members[task.pool][below(fleet.chance, fleet.pool_size[task.pool])]


@helper
def two_machines(fleet: Fleet, task: Task) -> tuple[int, int]:
    """Two different ones at random, where there are two."""
    count = max(fleet.pool_size[task.pool], 1)
    first = below(fleet.chance, count)
    second = first + 1 + below(fleet.chance, count - 1)
    second -= count if second >= count else 0
    return fleet.members[task.pool, first], fleet.members[task.pool, second]


@helper
def use(fleet: Fleet, machine: int) -> float:
    """The slots that its tasks take, for each that it has. From 1 up, none is free."""
    return fleet.claimed[machine] / fleet.slots[machine]


@helper
def lowest(fleet: Fleet, task: Task) -> int:
    """The machine with the lowest of `fleet.scores` that may take a task; ties at random."""
    scores, best, ties = fleet.scores, lowest_score(fleet, task), 0
    if best == np.inf:  # which those that may not take it have too
        return any_machine(fleet, task)
    for machine in range(len(scores)):
        ties += scores[machine] == best
    skip = below(fleet.chance, ties)
    for machine in range(len(scores)):
        skip -= scores[machine] == best
        if skip < 0:
            return machine
    return -1


@vectorised
def lowest_score(fleet: Fleet, task: Task) -> float:
    """The lowest score, after setting to infinity those of machines that may not take the task."""
    scores, best = fleet.scores, np.inf
    if fleet.pool_size[task.pool] < len(scores):
        for machine in range(len(scores)):
            scores[machine] = scores[machine] if may_take(fleet, machine, task) else np.inf
    for machine in range(len(scores)):
        best = scores[machine] if scores[machine] < best else best
    return best


@helper
def rank(fleet: Fleet, task: Task, machine: int, score: float) -> int:
    """A score, not negative, and its machine in one integer, so that one vector loop finds both.

    The machine takes the place of the score's last bits: scores within 3 parts in 10¹¹ tie.
    """
    return (bits(score) & ~_MACHINE_BITS) | fleet.pools[task.pool][machine]


@helper
def ranked(rank: int) -> int:
    """The machine that has this rank."""
    return rank & _MACHINE_BITS


@helper
def score_of(rank: int) -> float:
    """The greatest score that ties with this rank. For BARRED it is NaN, which nothing exceeds."""
    return np.int64(rank | _MACHINE_BITS).view(np.float64)
