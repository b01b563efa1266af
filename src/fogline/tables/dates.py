"""Date-times in cells, in any usual spelling, and never a guess between day and month."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import polars as pl

from fogline.errors import InputError
from fogline.tables.order import direction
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
    """Clock changes are placed by the order of the rows, so those are taken oldest first."""
    if direction(times["time"].to_numpy(), 0.5) >= 0:
        return _rising_in_utc(table, name, times, timezone)
    turned = replace(table, frame=table.frame.reverse())
    return _rising_in_utc(turned, name, times.reverse(), timezone).reverse()


def _rising_in_utc(table: Table, name: str, times: pl.DataFrame, timezone: str | None) -> pl.Series:
    local = pl.col("time").cast(pl.Datetime("us"))
    if timezone is None:
        if not times["zoned"].any():
            _check_no_clock_change(table, name, times["time"])
        return times["time"]

    def placed(ambiguous: Any) -> pl.Series:
        zoned = local.dt.replace_time_zone(timezone, ambiguous=ambiguous, non_existent="null")
        return times.select(
            pl.when("zoned").then("time").otherwise(zoned.dt.epoch("us"))
        ).to_series()

    utc = placed("null")
    if utc.has_nulls():
        # In a log that is in order, the hour that comes twice starts again where time goes back.
        went_back = (pl.col("time").diff() < 0).fill_null(False) & utc.is_null()
        night = times.select(
            is_second=went_back.cum_max().over(local.dt.date()),
            is_shown=went_back.any().over(local.dt.date()),
        )
        ordered = placed(
            pl.when(night["is_second"]).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
        )
        if ordered.is_sorted() and (night["is_shown"] | utc.is_not_null()).all():
            utc = ordered
    table.check(
        name,
        utc.is_null(),
        f"is skipped or repeated by a clock change in {timezone}. Write it with its UTC offset.",
    )
    return utc


def _check_no_clock_change(table: Table, name: str, micros: pl.Series) -> None:
    """Refuse a log that is in order but for steps back on the nights when clocks go back."""
    steps = micros.diff()
    if not (is_back := steps < 0).any():
        return
    when = micros.filter(is_back).cast(pl.Datetime("us")).dt
    is_night = (
        (when.weekday() == 7) & when.month().is_in([4, 10, 11]) & when.hour().is_between(1, 3)
    )
    if (is_night & (steps.filter(is_back) >= -3600e6)).all():
        problem = 'goes back, as at a clock change. Give the zone, like timezone = "Europe/Berlin", or "UTC".'
        table.refuse(name, is_back, problem)
