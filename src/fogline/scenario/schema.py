"""A whole scenario."""

from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from fogline.scenario.fields import KeyProblem, Section, check_distinct
from fogline.scenario.placement import (
    MAX_MACHINES,
    MAX_RESTRICTED_KINDS,
    MAX_SLOTS,
    Machines,
    Placement,
    Tasks,
)

VERSION = 1


class Scenario(Section):
    version: int = VERSION
    machines: list[Machines] = Field(default=[])
    placement: Placement = Field(default_factory=Placement)
    tasks: Tasks | None = None

    _name: str = PrivateAttr("scenario")

    @property
    def name(self) -> str:
        """The file or built-in that it came from, for messages and titles."""
        return self._name

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, given: Any) -> Any:
        if str(given.get("version", VERSION)) != str(VERSION):
            raise KeyProblem("version", f"this fogline reads version {VERSION}. Upgrade fogline.")
        return given

    @model_validator(mode="after")
    def _whole_placement_half(self) -> Self:
        count = sum(group.how_many for group in self.machines)
        slots = sum(group.how_many * group.slots for group in self.machines)
        kinds = {kind for group in self.machines for kind in group.kinds or ()}
        if not count:
            raise KeyProblem("machines", "there are none. Add a [[machines]] table.")
        if self.tasks is None:
            raise KeyProblem("tasks", "is missing. Add a [tasks] table with a `file` or a `rate`.")
        for what, found, most in (
            ("machines", count, MAX_MACHINES),
            ("slots", slots, MAX_SLOTS),
            ("named kinds", len(kinds), MAX_RESTRICTED_KINDS),
        ):
            if found > most:
                raise KeyProblem("machines", f"{found:,} {what} are past the limit of {most:,}.")
        check_distinct("machines", (group.names for group in self.machines))
        return self
