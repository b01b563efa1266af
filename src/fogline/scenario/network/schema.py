"""The schema of a scenario's network, and of its devices' movement."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from fogline.errors import quote
from fogline.scenario.fields import (
    AnyCase,
    KeyProblem,
    Name,
    OneOrMore,
    Period,
    Seconds,
    Section,
    Whole,
    amount,
)
from fogline.scenario.links import Rates
from fogline.scenario.logs import Layout, LogSection
from fogline.scenario.placement import Outages
from fogline.scenario.spells import SpellSection
from fogline.units import Dimension

MAX_LOCATIONS = 20_000
MAX_LINKS = 200_000
_METRES = {"": 1.0, "m": 1.0, "km": 1000.0}
_SPEEDS = {"m/s": 1.0, "km/h": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704}


def _in_units(units: Mapping[str, float], example: str) -> BeforeValidator:
    def parse(given: Any) -> float:
        found = re.fullmatch(r"\s*([\d.]+(?:e[-+]?\d+)?)\s*(\S*)\s*", str(given).lower())
        if not found or found[2] not in units or found[1].count(".") > 1:
            raise ValueError(f'{quote(given)} is not like "{example}".')
        return amount(float(found[1]) * units[found[2]], None, positive=True)

    return BeforeValidator(parse)


def _price_of_data(given: Any) -> float:
    money, _, size = re.sub("[$€£¥]", "", str(given)).partition("/")
    if given != 0 and not (size and re.fullmatch(r"\s*\d+(\.\d+)?\s*", money)):
        raise ValueError(f'{quote(given)} is not money for an amount of data, like "0.09/GB".')
    size = size if size.strip()[:1].isdigit() else f"1 {size.strip()}"
    return float(money) / amount(size, Dimension.SIZE, positive=True) if given != 0 else 0.0


Metres = Annotated[float, _in_units(_METRES, "300 m")]
Speed = Annotated[float, _in_units(_SPEEDS, "50 km/h")]
Count = Annotated[Whole, Field(ge=1, le=MAX_LOCATIONS)]


class LinkFigures(Section):
    bandwidth: Rates | None = None
    latency: Annotated[Seconds, Field(le=3600)] | None = None
    price: Annotated[float, BeforeValidator(_price_of_data)] = 0.0  # of a byte


class Link(LinkFigures):
    between: Annotated[list[Name], Field(min_length=2, max_length=2)]
    name: Name | None = None
    one_way: StrictBool = False


class Level(LinkFigures):
    """Of a tree. Its figures are those of the links to the level above."""

    name: Name
    count: Count | None = None  # under each of the level above


class Grid(LinkFigures):
    name: Name = "cell"
    rows: Count = 1
    columns: Count = 1
    spacing: Metres = 500.0


class Location(Section):
    name: Name
    x: float | None = None
    y: float | None = None
    latitude: Annotated[float, Field(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Field(ge=-180, le=180)] | None = None

    @model_validator(mode="after")
    def _has_one_pair(self) -> Self:
        if self.model_fields_set - {"name"} not in (set(), {"x", "y"}, {"latitude", "longitude"}):
            raise ValueError("give `x` and `y` in metres, or `latitude` and `longitude`.")
        return self


class LinkOutages(Outages):
    subject: ClassVar[str] = "link"
    roles: ClassVar[dict[str, Dimension | None]] = {"link": None, **SpellSection.roles}

    @model_validator(mode="before")
    @classmethod
    def _is_noticed_at_once(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "detection" in given:
            raise KeyProblem("detection", "is only for machines. Routes change at once.")
        return {**given, "detection": 0} if isinstance(given, Mapping) else given


_POSITIONS: dict[str, Dimension | None] = dict.fromkeys(("latitude", "longitude", "x", "y"))
_DEGREES = [Layout({"latitude": "lat", "longitude": name}) for name in ("lon", "lng", "long")]


class Network(LogSection):
    roles: ClassVar[dict[str, Dimension | None]] = {
        "name": None,
        "parent": None,
        "level": None,
        **_POSITIONS,
    }
    layouts: ClassVar[list[Layout]] = [
        Layout({"name": "SITE_ID"}),  # EUA, whose NAME is an address
        Layout({"name": "ID", "parent": "Parent"}),  # iFogSim2
        *(Layout({"name": name} | each.columns) for name in ("name", "id") for each in _DEGREES),
        *(Layout({"name": name}) for name in ("name", "id")),
        *_DEGREES,
    ]

    graph: dict[str, Any] | None = None  # a NetworkX graph, as `plain_values` leaves it
    tree: Annotated[list[Level], Field(max_length=20)] = Field(default=[])
    grid: Grid | None = None
    locations: Annotated[list[Location], Field(max_length=MAX_LOCATIONS)] = Field(default=[])
    bandwidth: Rates | None = None
    latency: Annotated[Seconds, Field(le=3600)] | None = None
    sharing: Annotated[Literal["fair", "queue"], AnyCase] = "fair"
    outages: LinkOutages | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        """A graph may stand for the whole section."""
        return (
            {"graph": given}
            if isinstance(given, Mapping) and "nodes" in given
            else cls.check_keys(given)
        )


_GENERATING = {
    "nomads": {"stay"},
    "waypoints": {"speed", "pause", "range", "step"},
    "road": {"speed", "spacing"},
}


class Movement(LogSection):
    roles: ClassVar[dict[str, Dimension | None]] = {
        "time": Dimension.TIME,
        "device": None,
        "at": None,
        **_POSITIONS,
    }
    layouts: ClassVar[list[Layout]] = [
        # SUMO's floating-car data, as its own tool turns it into a table.
        Layout(
            {"time": "timestep_time", "device": "vehicle_id", "x": "vehicle_x", "y": "vehicle_y"}
        ),
        *_DEGREES,
    ]

    model: Annotated[Literal["nomads", "waypoints", "road"], AnyCase] | None = None
    devices: Annotated[list[Name], OneOrMore] = Field(default=["*"])
    cells: Annotated[list[Name], OneOrMore] | None = None
    on_handover: Annotated[Literal["forward", "fail"], AnyCase] = "forward"
    range: Metres | None = None
    step: Period | None = None
    still: StrictBool = False
    stay: Period | dict[Name, Period] = 300.0
    speed: Annotated[list[Speed], OneOrMore, Field(min_length=1, max_length=2)] | None = None
    pause: Seconds = 0.0
    spacing: Metres | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.file is None) == (self.model is None):
            raise ValueError('give a `file`, or a `model`: "nomads", "waypoints" or "road".')
        own = _GENERATING[self.model] if self.model else {"range", "step", "still"}
        for key in sorted(
            self.model_fields_set & set().union({"still"}, *_GENERATING.values()) - own
        ):
            raise KeyProblem(key, f"does not apply to {self.model or 'a file'}.")
        if "speed" in own and not self.speed:
            raise KeyProblem(
                "speed", 'is missing. Give one like "50 km/h", or a least and a greatest.'
            )
        return self
