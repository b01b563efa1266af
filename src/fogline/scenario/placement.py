"""The schema of a scenario's placement half: machines, tasks and settings."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, model_validator

from fogline.errors import quote
from fogline.scenario.distributions import Distribution, Runtimes, Sizes
from fogline.scenario.fields import (
    AnyCase,
    Bytes,
    Counted,
    Frequency,
    KeyProblem,
    Label,
    Name,
    OneOrMore,
    Period,
    Positive,
    Price,
    Seconds,
    Section,
    Share,
    Watts,
    Weight,
    Whole,
    amount,
    check_distinct,
    is_served,
)
from fogline.scenario.links import Rates, Speeds
from fogline.scenario.logs import Layout, LogSection
from fogline.scenario.serving import Command, Url
from fogline.scenario.spells import SpellSection
from fogline.scenario.windows import Window
from fogline.units import Dimension

MAX_MACHINES = 100_000
MAX_SLOTS = 2_000_000  # in the whole fleet
MAX_RESTRICTED_KINDS = 250  # that machines name in their `kinds`, and likewise in `speed_for`
MAX_OUTAGES = 10_000_000
MAX_TASKS = 10_000_000_000
FAILURES = (
    "failed",
    "lost",
    "dropped",
    "rejected",
)  # the outcomes of a live task, but for finished


class Machines(Counted):
    """One machine, or `count` alike."""

    name: Name = "machine"
    count: Annotated[Whole, Field(le=MAX_MACHINES)] | None = None
    tier: Annotated[Literal["edge", "fog", "cloud"], AnyCase] | None = None
    slots: Annotated[Whole, Field(ge=1, le=10_000)] = 1
    speed: Speeds = Distribution(fixed=1.0)
    bandwidth: Rates = Distribution(fixed=1e9)
    latency: Seconds = 0.0
    idle_watts: Watts = 0.0
    busy_watts: Watts | None = None
    boot: Seconds = 0.0
    always_on: StrictBool = False
    kinds: Annotated[list[Label], OneOrMore, Field(min_length=1)] | None = None
    speed_for: dict[Label, Positive] = {}  # noqa: RUF012 (pydantic copies defaults)
    memory: Bytes | None = None
    discipline: Annotated[Literal["queue", "shared"], AnyCase] = "queue"
    max_waiting: Whole | None = None
    price: Price = 0.0
    url: Url | None = None
    health: Annotated[str, Field(pattern="^/")] = "/"
    key_file: Name | None = None
    wake: Command | None = None
    sleep: Command | None = None

    @model_validator(mode="after")
    def _can_be_woken(self) -> Self:
        if self.sleep and not self.wake:
            raise KeyProblem("wake", "is missing, so nothing would wake it after its `sleep`.")
        return self


class Assets(Section):
    """Something that a task needs in its machine's memory: a model, an image, a data set."""

    name: Name | None = None
    match: Name | None = None
    memory: Annotated[float, BeforeValidator(lambda value: amount(value, Dimension.SIZE))] = 0.0
    load: Runtimes | None = None
    size: Bytes | None = None
    origin: Annotated[Name | None, Field(alias="from")] = None
    follows: StrictBool = False

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if (self.origin or self.follows) and not self.size:
            raise KeyProblem("size", "is missing. It is what crosses the network.")
        if self.size and not (self.origin or self.follows):
            raise KeyProblem("from", "is missing. Name the location that it is fetched from.")
        if (self.name is None) == (self.match is None):
            raise ValueError('give either a `name`, or a pattern like match = "*".')
        if self.load and self.load.per_byte:
            raise KeyProblem("load", "is a time, which does not go by a task's size.")
        return self


_Slots = Annotated[Whole, Field(ge=1)]
_Layers = Annotated[list[Annotated[Whole, Field(ge=1, le=1024)]], Field(min_length=1, max_length=8)]


class Learning(Section):
    """The options of the offloading paper's learners. docs/papers.md gives the reasons."""

    train_tasks: Annotated[Whole, Field(le=100_000_000)] = 20_000
    explore_tasks: Whole = 2_000
    alpha: Share = 0.3
    epsilon: Share = 0.6
    gamma: Annotated[Share, Field(lt=1)] = 0.8
    dqn_layers: _Layers = Field(default=[114, 36])
    tlrl_layers: _Layers = Field(default=[18, 4])
    optimiser: Annotated[Literal["adam", "sgd"], AnyCase] = "adam"
    step_size: Annotated[Positive, Field(le=1)] | None = None
    step_half_life: Positive = 500
    batch: Annotated[Whole, Field(ge=1, le=1024)] = 32
    update_every: Annotated[Whole, Field(ge=1)] = 1
    replay: Annotated[Whole, Field(ge=1, le=1_000_000)] = 4_000
    sync_every: Annotated[Whole, Field(ge=1)] = 500
    clusters: Annotated[Whole, Field(ge=1, le=1000)] = 20
    wait_bucket: Period = 1.0
    max_states: Annotated[Whole, Field(ge=1, le=10_000_000)] = 50_000
    table_start: Annotated[Literal["reward", "zero"], AnyCase] | None = None


class Target(Section):
    """A delay for `adaptive` to hold, on as few machine-hours as it can."""

    mean_delay: Period | None = None
    median_delay: Period | None = None
    p95_delay: Period | None = None
    p99_delay: Period | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        return cls.check_keys(given) if isinstance(given, Mapping) else {}

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError('give one goal, like { p95_delay = "12 s" }.')
        return self

    @property
    def key(self) -> str:
        return next(iter(self.model_fields_set))

    @property
    def seconds(self) -> float:
        return getattr(self, self.key)

    @property
    def share_over(self) -> float:
        return {"median_delay": 0.5, "p95_delay": 0.05, "p99_delay": 0.01}.get(self.key, 0.0)


class Outages(SpellSection):
    subject: ClassVar[str] = "machine"
    # "On" and "active" might describe the machine or its outage, so they are not guessed at.
    usual_on: ClassVar[str] = "down fail failed failure fault offline fault_start outage_start"
    usual_off: ClassVar[str] = "up ok recovered repaired online fault_end outage_end"
    roles: ClassVar[dict[str, Dimension | None]] = {"machine": None, **SpellSection.roles}
    generating: ClassVar[set[str]] = {"every", "lasts"}

    every: Period | None = None
    lasts: Runtimes = Distribution(exponential=300.0)
    detection: Seconds = 30.0
    any_names: StrictBool = False

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.file is None and self.every is None:
            raise ValueError(
                'give a log as `file`, or a mean time between failures, like every = "6 h".'
            )
        return self


class Placement(Section):
    link: Annotated[Literal["shared", "reserved"], AnyCase] = "shared"
    idle_timeout: Seconds = 10.0
    beta: Share = 0.5
    target: Target | None = None
    on_deadline: Annotated[Literal["finish", "drop"], AnyCase] = "finish"
    max_passed_over: Seconds = 60.0
    full_scan_up_to: Whole = 256
    learning: Learning = Field(default_factory=Learning)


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
    slots: _Slots | None = None
    function: Name | None = None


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
    slots: _Slots | None = None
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
                if kind.runtime is None:
                    raise KeyProblem(f"kinds[{number}]", f"{quote(kind.name)} needs a `runtime`.")
            if not self.kinds:
                raise ValueError("generated tasks need a `runtime`, or `kinds` that have one.")
        return self
