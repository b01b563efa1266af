"""Quantities as users write them: "5 s", "4 MB", "50 Mbit/s", "2/min", "0.5 s/MB".

The set of units is closed on purpose. A general unit library reads "Mb" as a megabarn and
evaluates arithmetic, where a message that asks "bits or bytes?" is what a user needs.
"""

import math
import re
from enum import Enum

from fogline.errors import quote


class Dimension(Enum):
    """What a quantity measures: its name in messages, and a unit to suggest."""

    TIME = ("a time", "s")  # held in seconds
    SIZE = ("a size", "MB")  # bytes
    RATE = ("a rate", "Mbit/s")  # bits a second
    FREQUENCY = ("a frequency", "/s")  # events a second
    TIME_PER_SIZE = ("a time per size", "s/MB")  # seconds a byte

    def __init__(self, noun: str, usual: str) -> None:
        self.noun = noun
        self.usual = usual


_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nanosecond nanoseconds",
        1e-6: "us µs μs microsecond microseconds",
        1e-3: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "week weeks",
    }.items()
    for spelling in spellings.split()
}
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_PREFIXES |= {"kilo": 1e3, "mega": 1e6, "giga": 1e9, "tera": 1e12}
_PREFIXES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_DATA = re.compile(rf"({'|'.join(_PREFIXES)})(bits?|bytes?|b)", re.IGNORECASE | re.ASCII)
_QUANTITY = re.compile(r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.ASCII)


def parse(value: object, dimension: Dimension) -> float:
    """A quantity in its dimension's base unit. A bare number counts seconds, or is zero."""
    match = _QUANTITY.fullmatch(" ".join(str(value).split()))
    if match is None:
        raise ValueError(f'{quote(value)} is not {dimension.noun}, like "5 {dimension.usual}".')
    amount, unit = float(match[1]), match[2]
    hint = f"Did you mean {quote(f'{match[1]} {dimension.usual}')}?"
    if re.match(r"[,.' ]?\d", unit):
        raise ValueError(f"{quote(value)}: write the number with a decimal point and no groups.")
    if unit:
        amount *= _scale(unit, dimension, value, hint)
    elif amount and dimension not in (Dimension.TIME, Dimension.FREQUENCY):
        raise ValueError(f"{quote(value)} needs a unit. {hint}")
    if not math.isfinite(amount):
        raise ValueError(f"{quote(value)} is too large.")
    return amount


def scale(unit: str, dimension: Dimension) -> float:
    """How many of the dimension's base unit make one `unit`."""
    return _scale(unit.strip(), dimension, unit, f"Did you mean {quote(dimension.usual)}?")


def in_heading(heading: str, dimension: Dimension) -> str | None:
    """The unit that a column's name ends with, as in "Duration (ms)" or "sizeKB"."""
    ends = (
        r"[(\[]\s*([^()[\]]+?)\s*[)\]]",
        r"[\s_.-]([^\W_]+)",
        r"(?<=[a-z]{2})([KMGT]i?B|[A-Z][a-z]*)",
    )
    found = re.search(rf"(?:{'|'.join(ends)})\s*$", heading)
    unit = found and found[found.lastindex or 0]
    if not unit or (measure := _measure(unit)) is None or measure[0] is not dimension:
        return None
    if found and not found[1] and unit.lower() == "min":
        raise ValueError('"min" may mean minutes or the minimum.')
    return unit


def time_unit(seconds: float) -> tuple[str, float]:
    """A unit that suits a span of time, and its length."""
    units = (("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0))
    return next((unit for unit in units if seconds >= 2.5 * unit[1]), ("seconds", 1.0))


def span(seconds: float) -> str:
    name, length = time_unit(seconds)
    return f"{number(seconds / length)} {name}"


def number(value: float, digits: int = 3) -> str:
    """So many significant digits, or more for a large whole number."""
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"


def written(amount: float, units: tuple[str, ...]) -> str:
    """In the largest of some units, each a thousand times the one before, that leaves it over 1."""
    power = min(int(math.log10(max(amount, 1)) // 3), len(units) - 1)
    return f"{number(amount / 1000**power)} {units[power]}"


def _scale(unit: str, wanted: Dimension, given: object, hint: str) -> float:
    found = _measure(unit)
    if found is None:
        raise ValueError(f"{quote(given)} has an unknown unit. {hint}")
    dimension, factor = found
    if dimension is not wanted:
        raise ValueError(f"{quote(given)} is {dimension.noun}, not {wanted.noun}. {hint}")
    return factor


def _measure(unit: str) -> tuple[Dimension, float] | None:
    if hertz := {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}.get(unit.lower()):
        return Dimension.FREQUENCY, hertz
    unit = re.sub(r"(?i)(?<=b)ps$|(?<=bit)ps$", "/s", unit)
    top, slash, bottom = (part.strip() for part in re.sub(r"\bper\b", "/", unit).partition("/"))
    if seconds := _SECONDS.get(top.lower()):
        if not slash:
            return Dimension.TIME, seconds
        size = _bytes(bottom, in_rate=False)
        return (Dimension.TIME_PER_SIZE, seconds / size) if size else None
    if not slash:
        size = _bytes(top, in_rate=False)
        return (Dimension.SIZE, size) if size else None
    if not (period := _SECONDS.get(bottom.lower())):
        return None
    if top.lower() in ("", "task", "tasks"):
        return Dimension.FREQUENCY, 1 / period
    size = _bytes(top, in_rate=True)
    return (Dimension.RATE, 8 * size / period) if size else None


def _bytes(unit: str, in_rate: bool) -> float | None:
    if not (match := _DATA.fullmatch(unit)):
        return None
    prefix, word = match.groups()
    # "Mb/s" and "kbps" mean bits to everyone. "Mb" as a size does not, and to tc "mbps" is bytes.
    if word == "b" and (not in_rate or prefix in ("m", "g", "t")):
        stem = prefix if prefix == "k" else prefix.capitalize()
        per = "/s" if in_rate else ""
        raise ValueError(
            f'{quote(unit + per)} may mean bits or bytes. Write "{stem}bit{per}" or "{stem}B{per}".'
        )
    is_bits = word == "b" or word.lower().startswith("bit")
    return _PREFIXES[prefix.lower()] / (8 if is_bits else 1)
