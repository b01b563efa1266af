"""The building blocks of the schema: a section that knows its keys, and typed quantities."""

import os
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, cast

import polars as pl
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from fogline import units
from fogline.errors import printable, quote, suggest
from fogline.tables.table import label_key
from fogline.units import Dimension

LARGEST = 1e15  # of any time, size or rate; products of such numbers stay finite
MAX_RATE = 1e12  # of a device; a million of them still add up in 64 bits
SMALLEST = 1e-9  # of any that must be above zero


class KeyProblem(ValueError):
    """A fault in one key of the section that is being checked."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        return cls.check_keys(given)

    @classmethod
    def check_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    raise KeyProblem(str(key), f"unknown key. {suggest(str(key), known)}")
        return given


def amount(value: object, dimension: Dimension | None, positive: bool = False) -> float:
    """A quantity, or a plain number if there is no dimension, within the limits."""
    if dimension is not None:
        number = units.parse(value, dimension)
    elif isinstance(value, Real) and not isinstance(value, bool):
        number = float(max(min(cast(float, value), 2 * LARGEST), -1))
    else:
        raise ValueError(f"{quote(value)} is not a number.")
    if positive and 0 < number < SMALLEST:
        raise ValueError(f"{quote(value)} is too small.")
    if not number >= (SMALLEST if positive else 0):
        raise ValueError(f"{quote(value)} must be {'above zero' if positive else 'zero or more'}.")
    if number > LARGEST:
        raise ValueError(f"{quote(value)} is too large.")
    return number


def _quantity(dimension: Dimension | None, positive: bool = False) -> BeforeValidator:
    return BeforeValidator(lambda value: amount(value, dimension, positive))


def whole_rate(value: Any) -> int:
    if (rate := amount(value, Dimension.RATE)) > MAX_RATE:
        raise ValueError(f"{quote(value)} is past the limit of 1 Tbit/s.")
    return round(rate)


def _beside_the_scenario(file: Path, info: ValidationInfo) -> Path:
    path = (info.context or {}).get("folder", Path()) / os.path.expanduser(file)
    if not os.path.exists(path):
        raise ValueError(f"there is no file {printable(str(path))}.")
    return path


def is_served(info: ValidationInfo) -> bool:
    """Whether the scenario is to run live, where tasks and emergencies need no source."""
    return bool(info.context and info.context.get("live"))


def _known_zone(zone: str) -> str:
    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(zone)
    except pl.exceptions.PolarsError:
        raise ValueError(f'{quote(zone)} is not a time zone, like "Europe/Berlin".') from None
    return zone


def _without_watts(value: Any) -> Any:
    written = isinstance(value, str) and re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(k?)W\s*", value)
    return float(written[1]) * (1000 if written[2] else 1) if written else value


def _price(value: Any) -> float:
    if value != 0 and "/" not in str(value):
        raise ValueError(f'{quote(value)} is not money for a length of time, like "0.40/h".')
    return amount(re.sub("[$€£¥]", "", str(value)), Dimension.FREQUENCY)


def _label(value: Any) -> Any:
    return str(value).strip() if isinstance(value, str | Real) else value


Seconds = Annotated[float, _quantity(Dimension.TIME)]
Period = Annotated[float, _quantity(Dimension.TIME, positive=True)]
Frequency = Annotated[float, _quantity(Dimension.FREQUENCY, positive=True)]
Bytes = Annotated[float, _quantity(Dimension.SIZE, positive=True)]
Rate = Annotated[int, BeforeValidator(whole_rate)]
File = Annotated[Path, AfterValidator(_beside_the_scenario)]
Positive = Annotated[float, _quantity(None, positive=True)]
Weight = Annotated[float, _quantity(None)]
Watts = Annotated[float, BeforeValidator(lambda value: amount(_without_watts(value), None))]
Price = Annotated[float, BeforeValidator(_price)]  # for a second
Share = Annotated[float, _quantity(None), Field(le=1)]
Whole = Annotated[int, BeforeValidator(lambda value: amount(value, None))]
Zone = Annotated[str, AfterValidator(_known_zone)]
Label = Annotated[str, BeforeValidator(_label), Field(max_length=500)]
Name = Annotated[Label, Field(min_length=1)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Counted(Section):
    """One thing, or `count` alike."""

    name: Name
    count: int | None = None
    at: Name | None = None  # in a network

    @property
    def how_many(self) -> int:
        return 1 if self.count is None else self.count

    @property
    def names(self) -> list[str]:
        if self.count is None:
            return [self.name]
        return [f"{self.name}-{number}" for number in range(1, self.count + 1)]


def check_distinct(key: str, entries: Iterable[list[str]]) -> None:
    """Refuse a list of entries, each with the names that it stands for, that repeats a name."""
    seen = set()
    for number, names in enumerate(entries):
        for name in names:
            if label_key(name) in seen:
                raise KeyProblem(
                    f"{key}[{number}].name",
                    f"{quote(name)} is taken. Give each entry a name of its own.",
                )
            seen.add(label_key(name))
