"""The schema of a scenario's lending half: fragments, devices, emergencies and settings."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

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
    Whole,
    amount,
)
from fogline.scenario.links import Capacity, Rates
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


class Sends(NamedTuple):
    weight: float = 0.0  # among the devices that share `tasks.rate`
    rate: float = 0.0  # of tasks of its own, a second


def _sends(given: Any) -> Sends:
    if isinstance(given, str) and not given.replace(".", "", 1).strip().isdigit():
        return Sends(rate=amount(given, Dimension.FREQUENCY))
    return Sends(weight=amount(given, None))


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
    rate: Rate = 0  # its share of its fragment's uplink, if it is given
    bandwidth: Rates | None = None  # of a link of its own
    extra: Rate | None = None
    floor: Rate | None = None
    emergencies: Frequency | None = None
    sends: Annotated[Sends, PlainValidator(_sends)] = Sends()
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

    @property
    def has_uplink(self) -> bool:
        return "rate" in self.model_fields_set

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.has_uplink and self.model_fields_set & {"extra", "floor", "streams"}:
            raise KeyProblem("rate", "is missing, which `extra`, `floor` and `streams` need.")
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
