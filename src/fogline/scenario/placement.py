"""The schema of a scenario's placement half: machines, assets and settings."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from fogline.scenario.distributions import Distribution, Runtimes
from fogline.scenario.fields import (
    AnyCase,
    Bytes,
    Counted,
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
    Whole,
    amount,
)
from fogline.scenario.links import Rates, Speeds
from fogline.scenario.serving import Command, Url
from fogline.scenario.spells import SpellSection
from fogline.units import Dimension

MAX_MACHINES = 100_000
MAX_SLOTS = 2_000_000  # in the whole fleet
MAX_RESTRICTED_KINDS = 250  # that machines name in their `kinds`, and likewise in `speed_for`
MAX_OUTAGES = 10_000_000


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
