"""Date-times in cells, in any usual spelling, and never a guess between day and month."""

from collections.abc import Sequence
from itertools import product

import polars as pl

from fogline.errors import InputError
from fogline.tables.table import Table

_UNMISTAKABLE = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y", "%a, %d %B %Y"),
]
_ORDERS = (  # A file keeps to one of these, and each is tried on the whole of it.
    _UNMISTAKABLE,
    ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"],
    ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"],
    ["%y/%m/%d", "%y-%m-%d"],
)
_CLOCKS = ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M", "%H:%M:%S,%3f", "%I:%M:%S%.f %p", "%I:%M %p")
_CTIME = "%a %b %e %H:%M:%S %Y"
_ZONES = ("", "%#z", " %#z", " UTC")


def read_dates(
    table: Table, names: Sequence[str], date_format: str | None, timezone: str | None
) -> list[pl.Series]:
    """The columns as microseconds since 1970. Times without an offset are in `timezone`."""
    orders = (
        [[date_format.replace(".%f", "%.f").replace(",%f", ",%3f")]]
        if date_format
        else [_spellings(dates) for dates in _ORDERS]
    )
    readings = []
    for formats in orders:
        readings.append([_parse(table.frame[name], formats) for name in names])
        if not _unread(readings[0]):
            break
    readings.sort(key=_unread)
    best = readings[0]
    for name, times in zip(names, best, strict=True):
        expected = (
            f"in the format {date_format}"
            if date_format
            else "like 2026-01-31 14:05:00. For another spelling, give date_format"
        )
        table.check(
            name,
            times["time"].is_null(),
            f"is not a number, or a date-time with a year {expected}.",
        )
    for other in readings[1:]:
        if not _unread(other):
            _check_same(table, names, best, other)
    if timezone is None and any(times["zoned"].any() for times in best):
        for name, times in zip(names, best, strict=True):
            problem = 'has no UTC offset, though others have. Give one, like timezone = "UTC".'
            table.check(name, ~times["zoned"], problem)
    return [_in_utc(table, *column, timezone) for column in zip(names, best, strict=True)]


def _spellings(dates: list[str]) -> list[str]:
    return [*map("".join, product(dates, (" ", "T", ", ", ":"), _CLOCKS, _ZONES)), *dates, _CTIME]


def _unread(reading: list[pl.DataFrame]) -> int:
    return sum(times["time"].null_count() for times in reading)


def _parse(cells: pl.Series, formats: list[str]) -> pl.DataFrame:
    """Each cell's time, or null, and whether it has an offset. Cells may differ in format."""
    if cells.dtype in (pl.Datetime, pl.Date):
        zoned = getattr(cells.dtype, "time_zone", None) is not None
        return pl.DataFrame({"time": cells.dt.epoch("us")}).with_columns(zoned=zoned)
    frame = pl.DataFrame({"cell": cells.cast(pl.String).str.strip_chars()}).with_columns(
        time=pl.lit(None, pl.Int64), zoned=False
    )
    unread = pl.col("time").is_null()
    while frame["time"].has_nulls():
        sample = frame.filter(unread).head(1)
        form = next((f for f in formats if _fits(sample, f)), None)
        if form is None:
            break
        frame = frame.with_columns(
            time=pl.coalesce("time", _time(pl.when(unread).then("cell"), form)),
            zoned=pl.when(unread).then(form.endswith(("z", "UTC"))).otherwise("zoned"),
        )
    return frame


def _time(cells: pl.Expr, form: str) -> pl.Expr:
    micros = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.epoch("us")
    return pl.when(micros > -3e16).then(micros)  # %Y would take "24" for the year 24


def _fits(sample: pl.DataFrame, form: str) -> bool:
    if any(mark in form and mark not in (sample["cell"][0] or "") for mark in "-/,:T"):
        return False
    try:
        return sample.select(_time(pl.col("cell"), form)).item() is not None
    except pl.exceptions.PolarsError as error:
        raise InputError(f"date_format: {str(error).splitlines()[0]}") from None


def _check_same(
    table: Table, names: Sequence[str], ours: list[pl.DataFrame], theirs: list[pl.DataFrame]
) -> None:
    """Two readings that differ by a constant, as within one day, give the same result."""
    shift = theirs[0]["time"][0] - ours[0]["time"][0]
    for name, one, other in zip(names, ours, theirs, strict=True):
        table.check(
            name,
            other["time"] - one["time"] != shift,
            "is ambiguous: the day, month and year may be in more than one order."
            ' Give the format, like date_format = "%d/%m/%Y %H:%M:%S".',
        )


def _in_utc(table: Table, name: str, times: pl.DataFrame, timezone: str | None) -> pl.Series:
    if timezone is None:
        return times["time"]
    local = pl.col("time").cast(pl.Datetime("us"))
    placed = local.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
    utc = times.select(pl.when("zoned").then("time").otherwise(placed.dt.epoch("us"))).to_series()
    table.check(
        name,
        utc.is_null(),
        f"is skipped or repeated by a clock change in {timezone}. Write it with its UTC offset.",
    )
    return utc
