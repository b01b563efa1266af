"""The schema of a scenario's lending half: fragments, devices, emergencies and settings."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, StrictBool, model_validator

from fogline.errors import quote
from fogline.scenario.distributions import Distribution, Runtimes
from fogline.scenario.fields import (
    AnyCase,
    Counted,
    Frequency,
    KeyProblem,
    Name,
    OneOrMore,
    Period,
    Positive,
    Rate,
    Seconds,
    Section,
    Share,
    Watts,
    Weight,
    Whole,
)
from fogline.scenario.links import Capacity
from fogline.scenario.logs import Layout
from fogline.scenario.serving import Url
from fogline.scenario.signals import Feed, Port, Signal
from fogline.scenario.spells import SpellSection
from fogline.scenario.windows import Window
from fogline.units import Dimension

MAX_DEVICES = 1_000_000
MAX_FRAGMENTS = 100_000
MAX_PRIORITY = 1_000_000
MAX_EMERGENCIES = 50_000_000

Network = IPv4Network | IPv6Network
Priority = Annotated[Whole, Field(le=MAX_PRIORITY)]


def _network(given: Any) -> Network:
    try:
        return ip_network(str(given).strip())
    except ValueError:
        raise ValueError(
            f'{quote(given)} is not like "10.0.0.7", "fd00::7" or "10.0.1.0/24".'
        ) from None


class Fragment(Section):
    name: Name
    neighbours: Annotated[list[Name], OneOrMore] = Field(default=[])
    threshold: Annotated[float, Field(strict=True)] = MAX_PRIORITY + 1
    capacity: Capacity | None = None
    capacity_feed: Feed | None = None
    url: Url | None = None
    interface: Annotated[str, Field(pattern=r"^[\w.@-]{1,15}$")] | None = None
    direction: Annotated[Literal["egress", "ingress"], AnyCase] = "egress"
    control_rate: Rate | None = None
    other_rate: Rate | None = None
    control_ports: Annotated[list[Port], OneOrMore] = Field(default=[], max_length=100)

    def reserves(self, own: int) -> tuple[int, int]:
        """What a shaped link keeps for control traffic and for unlisted hosts.

        `own` is the sum of its devices' rates.
        """
        if self.interface is None:
            return 0, 0
        control = max(own // 50, min(own // 8, 128_000))
        return self.control_rate or control, self.other_rate or own // 33


class Devices(Counted):
    """One device, `count` alike, or every one in the log whose name fits `match`."""

    name: Name = "device"
    count: Annotated[Whole, Field(le=MAX_DEVICES)] | None = None
    match: Name | None = None
    fragment: Name | None = None
    role: Annotated[Literal["lender", "borrower", "both"], AnyCase] = "both"
    priority: Priority = 1
    rate: Rate
    extra: Rate | None = None
    floor: Rate | None = None
    emergencies: Frequency | None = None
    sends: Weight = 0.0
    streams: StrictBool = False
    speed: Positive | None = None
    compute_watts: Watts = 0.0
    send_watts: Watts = 0.0
    signal: Signal | None = None
    address: Annotated[list[Annotated[Network, PlainValidator(_network)]], OneOrMore] = Field(
        default=[], max_length=16
    )
    port: Port | None = None
    mark: Annotated[Whole, Field(ge=1, lt=2**31)] | None = None

    @property
    def names(self) -> list[str]:
        return [] if self.match else super().names

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.match and self.model_fields_set & {"name", "count"}:
            raise KeyProblem("match", "takes names from the log, so give no `name` or `count`.")
        if self.floor is not None and self.floor > self.rate:
            raise KeyProblem("floor", "must not be above the device's `rate`.")
        return self


class CoinFlips(Section):
    """At each step every device is in an emergency, or not, by chance."""

    every: Period = 1.0
    chance: Share = 0.5


class FragmentBursts(Section):
    """Each burst puts about `share` of one fragment's devices in an emergency."""

    rate: Frequency
    lasts: Runtimes
    share: Share = 1.0
    spread: Seconds = 0.0


class Emergencies(SpellSection):
    subject: ClassVar[str] = "device"
    usual_on: ClassVar[str] = (
        "on true 1 yes start begin open detected alarm alert active raised fault_start"
    )
    usual_off: ClassVar[str] = (
        "off false 0 no end stop closed clear cleared none normal ok inactive fault_end"
    )
    roles: ClassVar[dict[str, Dimension | None]] = {
        "device": None,
        **SpellSection.roles,
        "priority": None,
        "extra": Dimension.RATE,
    }
    layouts: ClassVar[list[Layout]] = [
        Layout(
            {"device": "entity_id", "time": "last_changed", "state": "state"}
        )  # Home Assistant's
    ]
    generating: ClassVar[set[str]] = {"duration", "rate", "lasts", "coin_flips", "bursts"}

    duration: Period = 3600.0
    rate: Frequency | None = None
    lasts: Runtimes = Distribution(exponential=60.0)
    coin_flips: CoinFlips | None = None
    bursts: FragmentBursts | None = None
    hold: Seconds = 0.0
    max_duration: Period = 600.0
    deadline: Period = 30.0
    speedup: Positive | None = None
    window: Window | None = None

    @model_validator(mode="after")
    def _has_a_log_to_cut(self) -> Self:
        if self.window and self.file is None:
            raise KeyProblem("window", "is a part of a log, but no `file` is given.")
        return self


class Learning(Section):
    """The options of the cooperation paper's learner. docs/papers.md gives the reasons."""

    train_emergencies: Annotated[Whole, Field(le=10_000_000)] = 9_000
    explore_steps: Whole = 500
    gamma: Annotated[Share, Field(lt=1)] = 0.8
    epsilon_decay: Annotated[Positive, Field(le=10)] = 0.015


class Lending(Section):
    cooperate: StrictBool = True
    lease: Annotated[Period, Field(ge=0.2, le=3600)] = 3.0
    learning: Learning = Field(default_factory=Learning)
