"""Reading a recorded trace of a link."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from fogline import units
from fogline.errors import InputError, listed
from fogline.files import read_text
from fogline.scenario.fields import (
    MAX_RATE,
    File,
    Name,
    Period,
    Positive,
    Section,
    Zone,
)
from fogline.scenario.steps import Steps
from fogline.tables.dates import read_dates
from fogline.tables.delimited import TITLE_LINES
from fogline.tables.formats import is_delimited, numbered_lines, read_table
from fogline.tables.numbers import has_units, is_numeric, read_numbers, read_quantities
from fogline.tables.table import ROW, Table, column_key
from fogline.units import Dimension

MAX_BYTES = 200_000_000
_TIME_NAME = re.compile(r"(time|date|sec|elapsed|ms$|t$|ts$)")
_RATE_NAME = re.compile(r"rate|bandwidth|throughput|capacity|speed|bit|bps|b/s")
_PACKET_BITS = 1500 * 8
_NUMBER = r"[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?"


class LinkFile(Section):
    file: File
    column: Name | None = None  # of the rates, where several could be
    sheet: Name | None = None
    date_format: str | None = None
    timezone: Zone | None = None
    unit: str | None = None  # of rates that the file gives bare
    time_unit: str | None = None
    step: Period = 1.0  # between rates that have no times
    scale: Positive = 1.0
    decimal: Literal[".", ","] | None = None


def read_link(link: LinkFile) -> Steps:
    """Lines of a millisecond for each packet, of a time and a rate, or of a rate and its unit."""
    table, header = _named_cells(link) if _names_its_columns(link) else _cells(link.file)
    link = _as_headed(link, header, table)
    has_rates = link.unit or table.frame["unit"].count() or table.frame["second"].count()
    steps = _rates(link, table) if has_rates else _packets(link, table)
    if not steps.rates.any():
        raise InputError(f"{link.file}: the rate is never above zero.")
    steps = replace(steps, rates=np.minimum(steps.rates * link.scale, MAX_RATE))
    mean = units.written(steps.mean, ("bit/s", "kbit/s", "Mbit/s", "Gbit/s"))
    said = f"{table.frame.height:,} rows over {units.span(steps.period)}, at a mean rate of {mean}"
    return replace(steps, reading=f"{link.file.name}: read {said}.")


class _Headings:
    """The keys of the columns that a recording may have."""

    def __init__(self, link: LinkFile) -> None:
        self._chosen = link.column and column_key(link.column)

    def is_rate(self, key: str) -> bool:
        return key == self._chosen if self._chosen else bool(_RATE_NAME.search(key))

    def __contains__(self, key: object) -> bool:
        return self.is_rate(str(key)) or bool(_TIME_NAME.match(str(key)))


def _names_its_columns(link: LinkFile) -> bool:
    """Whether it is a table, with a header in which one cell names times and another rates."""
    if link.column or not is_delimited(link.file):
        return True
    for line in read_text(link.file, MAX_BYTES)[:100_000].splitlines()[:TITLE_LINES]:
        keys = [column_key(cell.strip('" ')) for cell in re.split("[,;\t|]", line)]
        others = [key for key in keys if not _TIME_NAME.match(key)]
        if len(others) < len(keys) and any(map(_RATE_NAME.search, others)):
            return True
    return False


def _named_cells(link: LinkFile) -> tuple[Table, str]:
    """As `_cells`, of a table in any format. Its other columns do not count."""
    headings = _Headings(link)
    table = read_table(link.file, headings, link.sheet)
    times = [name for name in table.names if _TIME_NAME.match(column_key(name))][:1]
    rates = [
        name for name in table.names if headings.is_rate(column_key(name)) and name not in times
    ]
    if len(rates) != 1 or table.frame.is_empty():
        problem = (
            "has no rows."
            if len(rates) == 1
            else f'needs one column of rates, among {listed(table.names)}. Name it, like column = "upload".'
        )
        raise InputError(f"{link.file}: {problem}")
    for name in (*times, *rates):
        table.check(name, table.frame[name].is_null(), "is empty.")
    is_dated = bool(times) and not is_numeric(table.frame[times[0]])
    columns = []
    if is_dated:
        (micros,) = read_dates(table, times, link.date_format, link.timezone)
        columns.append((micros - micros[0]) / 1e6)
    if is_worded := has_units(table.frame[rates[0]]):
        columns += read_numbers(table, times[is_dated:], link.decimal)
        columns.append(read_quantities(table, rates[0], Dimension.RATE))
    else:
        columns += read_numbers(table, [*times[is_dated:], *rates], link.decimal)
    cells = table.frame.select(
        ROW,
        line=pl.concat_str(
            [pl.col(name).cast(pl.String) for name in (*times, *rates)], separator=" "
        ),
        first=columns[0],
        second=columns[1] if times else None,
        unit=pl.lit("bit/s" if is_worded else None, pl.String),
    )
    return Table(link.file, cells, table.locate), " ".join([*times[is_dated:], *rates])


def _cells(path: Path) -> tuple[Table, str]:
    """The lines from the first that is all numbers and units, so that titles do not count; and the header."""
    lines = numbered_lines(path, read_text(path, MAX_BYTES))
    text = lines.frame["line"].str.replace_all('"', "").str.strip_chars(" ,;\t")
    is_comment = text.str.starts_with("#") & (text.str.contains(r"^[-+.]?\d").cum_sum() > 0)
    lines, text = lines.where((text != "") & ~is_comment), text.filter((text != "") & ~is_comment)
    # A comma parts cells only where nothing else does; otherwise it is a decimal mark.
    has_other = text.tail(1).str.contains(r"\d\s*[;\t]|\d +[\dA-Za-z]").all()
    number, gap = (_NUMBER, r"[;\s]+") if has_other else (_NUMBER.replace(",", ""), r"\s*,\s*")
    tail = rf"(?:(?:{gap}|\s*)(?<unit>[A-Za-z]*[bB][A-Za-z/]*))?"
    shape = rf"^(?<first>{number})(?:{gap}(?<second>{number}))?{tail}$"
    cells = text.str.extract_groups(shape).struct.unnest()
    fits = cells["first"].is_not_null()
    if not fits.any():
        raise InputError(
            f"{path}: found no rates. docs/traces.md lists the formats of link traces."
        )
    body = fits.cum_sum() > 0
    is_title = ~body & ~text.str.contains(r"^[-+.]?\d")
    lines.check("line", ~is_title & ~fits, "is not a time, a rate, or a time and a rate.")
    table = Table(path, lines.frame.hstack(cells), lines.locate).where(body)
    for name in ("second", "unit"):
        is_blank = table.frame[name].is_null()
        table.check(
            "line", is_blank != is_blank[0], "does not have the cells that the first row has."
        )
    titles = " ".join(text.filter(~body).tail(1))
    if re.search(r"(?i)(rate|bandwidth|throughput|bit).*[,;\s]\W*(time|seconds)", titles):
        swapped = table.frame.rename({"first": "second", "second": "first"})
        table = replace(table, frame=swapped)
    return table, titles


def _as_headed(link: LinkFile, header: str, table: Table) -> LinkFile:
    """A header's units, like "time (ms), rate_kbps", count where the scenario gives none."""
    words = re.sub(r"(?<=[a-z]{3})(?=[KMG][bB])|_", " ", header)
    rate = re.search(
        r"(?i)\b(k|m|g|kilo|mega|giga|) ?(bit|byte|b)s?(ps|[ /]s|[ /]sec| per sec(?:ond)?)\b", words
    )
    time = re.search(r"(?i)\b(ms|millis\w*|us|min|minutes|hours)\b", words)
    unit = link.unit
    if rate and not unit:
        is_bits = rate[2] == "b" and (rate[3] == "ps" or not rate[1].islower())
        unit = f"{rate[1]}{'bit' if is_bits else rate[2]}/s"
    is_rates = table.frame["second"].count() or _RATE_NAME.search(header.lower())
    if header and not unit and is_rates and not table.frame["unit"].count():
        raise InputError(
            f'{link.file}: its header names no unit for the rates. Give one, like unit = "Mbit/s".'
        )
    written = time and ("ms" if time[1].lower().startswith("milli") else time[1])
    return link.model_copy(update={"unit": unit, "time_unit": link.time_unit or written})


def _packets(link: LinkFile, table: Table) -> Steps:
    (stamps,) = read_numbers(table, ["first"], ".")
    hint = 'If the lines are rates, give their unit, like unit = "Mbit/s".'
    is_odd = (stamps != stamps.floor()) | (stamps < 0) | (stamps.diff().fill_null(0) < 0)
    table.check("line", is_odd, f"is not a packet's millisecond, in order. {hint}")
    # Each packet crosses in the millisecond that ends at its stamp, and the last stamp is the period.
    period = max(stamps[-1], 1)
    busy, packets = np.unique((stamps.to_numpy() - 1) % period, return_counts=True)
    edges = np.union1d([0], [busy, (busy + 1) % period])
    rates = np.zeros(len(edges))
    rates[np.searchsorted(edges, busy)] = packets * _PACKET_BITS * 1000
    return Steps(edges / 1000, rates, period / 1000)


def _rates(link: LinkFile, table: Table) -> Steps:
    names = [name for name in ("first", "second") if not table.frame[name].has_nulls()]
    *times, rates = read_numbers(table, names, link.decimal)
    table.check("line", rates < 0, "has a negative rate.")
    written, scales = table.frame["unit"].fill_null(link.unit or "Mbit/s"), {}
    for unit in written.unique(maintain_order=True):
        try:
            scales[unit] = units.scale(unit, Dimension.RATE)
        except ValueError as error:
            table.refuse("line", written == unit, f"has no usable unit: {error}")
    bits = rates.to_numpy() * written.replace_strict(scales).to_numpy()
    if not times:
        return Steps(
            np.arange(len(bits), dtype=np.float64) * link.step, bits, len(bits) * link.step
        )
    table.check("line", times[0].diff().fill_null(1) <= 0, "is not later than the row before.")
    table.check(
        "line",
        (times[0] > 1e11) & (link.time_unit is None),
        'is not seconds. Give time_unit = "ms".',
    )
    starts = (times[0].to_numpy() - times[0][0]) * units.scale(
        link.time_unit or "s", Dimension.TIME
    )
    last = float(np.median(np.diff(starts))) if len(starts) > 1 else link.step
    return Steps(starts, bits, starts[-1] + last)
