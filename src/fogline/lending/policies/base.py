"""What a lending policy is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fogline.compiled.functions import Hook
from fogline.compiled.structs import Struct
from fogline.lending.core import Lender
from fogline.scenario.city import City


@dataclass(frozen=True)
class Policy:
    """A policy names one lender when an emergency starts, or reviews whole fragments, or both."""

    name: str
    ask: Hook | None = None
    answered: Hook | None = None
    review: Hook | None = None
    new_state: Callable[[City], Struct] | None = None

    def bind(self, state: Struct | None, devices: int, fit: int) -> Lender:
        """The caller keeps `state` alive for as long as the result is in use."""
        return Lender(
            state=state.address if state else 0,
            ask=self.ask.address if self.ask else 0,
            answered=self.answered.address if self.answered else 0,
            review=self.review.address if self.review else 0,
            fit=fit,
            asking=np.zeros(devices, np.int64),
        )


HEURISTICS: dict[str, Policy] = {"none": Policy("none")}


def heuristic(ask: Callable[..., int]) -> Policy:
    """Register a function of (ledger, device) as the policy of the same name."""
    name = ask.__name__.replace("_", "-")
    HEURISTICS[name] = Policy(name, Hook(ask))
    return HEURISTICS[name]
