"""The schema of a workflow's steps."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from fogline.errors import quote
from fogline.scenario.distributions import Runtimes, Sizes
from fogline.scenario.fields import Bytes, KeyProblem, Name, Section, Share, Weight, Whole

MAX_STEPS = 1_000_000  # of one workflow
SOURCE = "source"  # as a pin, and as the one location of a scenario that has no network

Slots = Annotated[Whole, Field(ge=1)]
Noise = Annotated[Weight, Field(le=5)]


def _parents(given: Any) -> Any:
    names = [given] if isinstance(given, str | int) else given
    return dict.fromkeys(map(str, names)) if isinstance(names, list) else names


class Step(Section):
    """Beside a `workflow`, its name is a pattern for the file's steps, whose figures it replaces."""

    name: Name
    runtime: Runtimes | None = None
    size: Sizes | None = None  # of an input from the source
    result_size: Sizes | None = None
    # The size of a file from each parent. With none, it reads that parent's result.
    after: Annotated[dict[Name, Sizes | None], BeforeValidator(_parents)] = {}  # noqa: RUF012
    pin: Name | None = None
    chance: Share = 1.0
    asset: Name | None = None
    memory: Bytes | None = None
    slots: Slots | None = None
    function: Name | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _names_itself(cls, given: Any, check: Callable[[Any], Self]) -> Self:
        """Its place in a long list would be hard to find."""
        try:
            return check(given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first.get("ctx", {}).get("error")
            if cause is None or not isinstance(given, Mapping) or "name" not in given:
                raise
            key = ".".join(
                map(
                    str,
                    [*first["loc"], *[getattr(cause, "key", "")] * isinstance(cause, KeyProblem)],
                )
            )
            raise KeyProblem(key, f"{cause} It is in the step {quote(given['name'])}.") from None
