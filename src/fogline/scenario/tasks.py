"""The schema of a scenario's tasks, and of their kinds."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, model_validator

from fogline.errors import quote
from fogline.scenario.distributions import Runtimes, Sizes
from fogline.scenario.fields import (
    AnyCase,
    Bytes,
    File,
    Frequency,
    KeyProblem,
    Label,
    Name,
    Period,
    Positive,
    Seconds,
    Section,
    Weight,
    Whole,
    amount,
    check_distinct,
    is_served,
)
from fogline.scenario.logs import Layout, LogSection
from fogline.scenario.windows import Window
from fogline.scenario.workflows.schema import MAX_STEPS, Noise, Slots, Step
from fogline.units import Dimension

MAX_TASKS = 10_000_000_000
FAILURES = (
    "failed",
    "lost",
    "dropped",
    "rejected",
)  # the outcomes of a live task, but for finished


class Kind(Section):
    name: Label = ""
    share: Weight = 1.0
    in_emergency: (
        Annotated[float, BeforeValidator(lambda value: amount(value, Dimension.FREQUENCY))] | None
    ) = None
    size: Sizes | None = None
    runtime: Runtimes | None = None
    result_size: Sizes | None = None
    deadline: Period | None = None
    asset: Name | None = None
    memory: Bytes | None = None
    slots: Slots | None = None
    function: Name | None = None
    steps: Annotated[list[Step], Field(max_length=MAX_STEPS)] = Field(default=[])
    workflow: File | None = None
    resources: StrictBool = False  # whether its steps take the file's cores and memory
    noise: Noise | None = None
    plan: dict[Name, Name] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _is_one_thing(self, info: ValidationInfo) -> Self:
        odd = {"runtime", "function"} if self.is_workflow else {"resources", "noise", "plan"}
        for key in sorted(self.model_fields_set & odd):
            problem = (
                "is given for each step" if self.is_workflow else "needs `steps` or a `workflow`"
            )
            raise KeyProblem(key, f"{problem}.")
        check_distinct("steps", ([step.name] for step in self.steps))
        for number, step in enumerate(() if self.workflow or is_served(info) else self.steps):
            if step.runtime is None:
                raise KeyProblem(f"steps[{number}]", f"{quote(step.name)} needs a `runtime`.")
        return self

    @property
    def is_workflow(self) -> bool:
        return bool(self.steps or self.workflow)


class Bursts(Section):
    """Spells of random length, at random times, in which tasks come `factor` times as often."""

    every: Period
    lasts: Period
    factor: Annotated[Positive, Field(ge=1, le=1e6)] = 10.0

    @model_validator(mode="after")
    def _leaves_a_gap(self) -> Self:
        if self.lasts >= self.every:
            raise KeyProblem("lasts", "must be shorter than `every`, the time from burst to burst.")
        return self


class Daily(Section):
    """A smooth cycle that starts at its trough and peaks at `swing` times that rate."""

    swing: Annotated[Positive, Field(ge=1, le=1e6)] = 5.0
    period: Period = 86_400.0


_RAYCLOUDSIM = {
    "arrival": "GenerationTime",
    "size": "TaskSize",
    "cycles_per_bit": "CyclesPerBit",
    "deadline": "DDL",
}


class Tasks(LogSection):
    roles: ClassVar[dict[str, Dimension | None]] = {
        "arrival": Dimension.TIME,
        "end": Dimension.TIME,
        "runtime": Dimension.TIME,
        "size": Dimension.SIZE,
        "kind": None,
        "device": None,
        "estimate": Dimension.TIME,
        "deadline": Dimension.TIME,
        "result_size": Dimension.SIZE,
        "cycles_per_bit": None,
        "asset": None,
        "memory": Dimension.SIZE,
        "slots": None,
        "load": Dimension.TIME,
    }
    only_if_named: ClassVar[tuple[str, ...]] = ("memory", "slots", "load")

    # RayCloudSim's task sets. Topo4MEC's are in Mbit, Pakistan's in kbit, and its demos' in bits.
    layouts: ClassVar[list[Layout]] = [
        Layout(
            _RAYCLOUDSIM | ({"device": marks[0]} if marks else {}),
            marks,
            {"size": unit},
            {"deadline": "-1"},
        )
        for marks, unit in (
            (("SrcName", "DstName"), None),
            (("SrcName",), "Mbit"),
            ((), "kbit"),
        )
    ] + [  # and the log of `fogline serve`, whose failures have no run time
        Layout({}, ("outcome", "tries", "first_token"), exclude={"outcome": list(FAILURES)})
    ]

    window: Window | None = None
    rate: Frequency | None = None
    count: Annotated[Whole, Field(ge=1, le=MAX_TASKS)] = 20_000
    duration: Period | None = None
    warm_up: Seconds = 0.0
    arrivals: Annotated[Literal["poisson", "periodic"], AnyCase] = "poisson"
    bursts: Bursts | None = None
    daily: Daily | None = None
    size: Sizes | None = None
    runtime: Runtimes | None = None
    result_size: Sizes | None = None
    deadline: Period | None = None
    asset: Name | None = None
    memory: Bytes | None = None
    slots: Slots | None = None
    noise: Noise = 0.0
    kinds: Annotated[list[Kind], Field(max_length=10_000)] = Field(default=[])
    speedup: Positive = 1.0
    clock: Frequency = 1e9

    @model_validator(mode="after")
    def _has_one_source(self, info: ValidationInfo) -> Self:
        check_distinct("kinds", ([kind.name] for kind in self.kinds))
        if self.file is not None:
            for key in sorted(
                self.model_fields_set & {"rate", "count", "duration", "arrivals", "bursts", "daily"}
            ):
                raise KeyProblem(
                    key,
                    "is for generated tasks, but these come from `file`. Remove it, with any `rate`, `count`"
                    " and `in_emergency`.",
                )
            if any(kind.in_emergency is not None for kind in self.kinds):
                raise KeyProblem(
                    "kinds", "`in_emergency` is for generated tasks, but these come from `file`."
                )
            return self
        if self.window:
            raise KeyProblem("window", "is a part of a trace, but no `file` is given.")
        if is_served(info):
            return self
        if self.duration and "count" in self.model_fields_set:
            raise KeyProblem("duration", "and `count` each say when tasks stop. Give one.")
        if self.duration and self.warm_up >= self.duration:
            raise KeyProblem("warm_up", "must be shorter than `duration`, which includes it.")
        if self.kinds and not any(kind.share for kind in self.kinds):
            raise KeyProblem("kinds", "at least one needs a `share` above zero.")
        if self.runtime is None:
            for number, kind in enumerate(self.kinds):
                if kind.runtime is None and not kind.is_workflow:
                    raise KeyProblem(f"kinds[{number}]", f"{quote(kind.name)} needs a `runtime`.")
            if not self.kinds:
                raise ValueError("generated tasks need a `runtime`, or `kinds` that have one.")
        return self
