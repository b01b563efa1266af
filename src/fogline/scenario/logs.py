"""The keys that describe a log file, and its columns under the names that fogline uses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import model_validator

from fogline import units
from fogline.errors import InputError, listed, printable, quote, suggest
from fogline.scenario.fields import LARGEST, File, KeyProblem, Label, Name, OneOrMore, Section, Zone
from fogline.tables.dates import read_dates
from fogline.tables.formats import read_table
from fogline.tables.numbers import (
    has_units,
    is_clock,
    is_numeric,
    read_clock,
    read_numbers,
    read_quantities,
)
from fogline.tables.order import direction
from fogline.tables.table import Table, column_key, label_key
from fogline.units import Dimension

_DAY = 86_400


@dataclass(frozen=True)
class Layout:
    """Another tool's file, which is known by its columns."""

    columns: dict[str, str]
    marks: tuple[str, ...] = ()  # more columns, by which one of the tool's data sets is known
    units: dict[str, str | None] = field(default_factory=dict)  # None where the user must say
    blanks: dict[str, str] = field(default_factory=dict)  # a value that stands for an empty cell
    exclude: dict[str, list[str]] = field(default_factory=dict)


class LogSection(Section):
    """A section that may take its events from a file."""

    roles: ClassVar[dict[str, Dimension | None]]  # the columns that it can use
    layouts: ClassVar[list[Layout]] = []  # the first that fits counts
    only_if_named: ClassVar[tuple[str, ...]] = ()  # roles whose names often mean something else

    file: File | None = None
    columns: dict[str, Name] = {}  # noqa: RUF012 (pydantic copies defaults)
    units: dict[str, str] = {}  # noqa: RUF012
    exclude: dict[str, Annotated[list[Label], OneOrMore]] = {}  # noqa: RUF012
    sheet: Name | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    timezone: Zone | None = None

    @model_validator(mode="after")
    def _known_roles(self) -> Self:
        for key in LogSection.model_fields:
            if self.file is None and getattr(self, key):
                raise KeyProblem(key, "describes a file, but no file is given.")
        for role in self.columns:
            if role not in self.roles:
                raise KeyProblem(f"columns.{role}", f"unknown key. {suggest(role, self.roles)}")
        measured = {role: kind for role, kind in self.roles.items() if kind}
        for role, unit in self.units.items():
            if role not in measured:
                raise KeyProblem(f"units.{role}", f"unknown key. {suggest(role, measured)}")
            try:
                units.scale(unit, measured[role])
            except ValueError as error:
                raise KeyProblem(f"units.{role}", str(error)) from None
        return self


class Log:
    """The rows of a section's file that `exclude` leaves, with columns found by their role."""

    def __init__(self, section: LogSection) -> None:
        assert section.file is not None
        names = {role: section.columns.get(role, role) for role in section.roles}
        names = {
            r: n for r, n in names.items() if r in section.columns or r not in section.only_if_named
        }
        wanted = {column_key(name) for name in (*names.values(), *section.exclude)}
        wanted |= {
            column_key(name)
            for each in section.layouts
            for name in (*each.columns.values(), *each.exclude)
        }
        self.table: Table = read_table(section.file, wanted, section.sheet)
        self.notes = list(self.table.notes)
        asked, section = section.exclude, self._laid_out(section)
        self._section, self.decimal = section, section.decimal
        self._require_rows("has no rows")
        self.columns = {role: self._column(name) for role, name in section.columns.items()}
        present = set(map(column_key, self.table.names)) - set(
            map(column_key, self.columns.values())
        )
        self.columns |= {
            r: self._column(r) for r in names if r in present and r not in self.columns
        }
        for role in section.units.keys() - self.columns.keys():
            raise self.lacks(f"{role}, whose unit is given,", f'{role} = "..."')
        for name, values in section.exclude.items():
            self._exclude(self._column(name), values, name in asked)
        self._require_rows("has no rows that `exclude` leaves")

    def lacks(self, what: str, example: str) -> InputError:
        return InputError(
            f"{self.table.path}: found no {what} among the columns {listed(self.table.names)}."
            f" Name them, like columns = {{ {example} }}."
        )

    def need(self, roles: Iterable[str]) -> None:
        """Skip, aloud, the rows where the format marks one of these values as missing."""
        names = [self.columns[role] for role in roles]
        if self.table.separator is not None:
            for name in names:
                hint = f'To leave such rows out, write exclude = {{ {quote(name)} = [""] }}.'
                self.table.check(name, self.table.frame[name].is_null(), f"is empty. {hint}")
            return
        lacking = [name for name in names if self.table.frame[name].has_nulls()]
        if lacking:
            whole = self.table.frame.select(pl.all_horizontal(pl.col(lacking).is_not_null()))
            total, self.table = whole.height, self.table.where(whole.to_series())
            why = f"{' or '.join(map(printable, lacking))} is marked as missing"
            self._require_rows(f"has no usable rows: {why} in all")
            skipped = total - self.table.frame.height
            self.notes.append(
                f"{self.table.path.name}: skipped {skipped:,} of {total:,} rows, where {why}."
            )

    def fill_blanks(self, role: str) -> NDArray[np.bool_]:
        """Find a column's empty cells, and copy another cell into them so that it can be read."""
        cells = self.table.frame[self.columns[role]]
        blank = cells.cast(pl.String, strict=False).str.strip_chars().fill_null("") == ""
        if role in self._blanks:
            blank |= cells.cast(pl.Float64, strict=False).eq_missing(float(self._blanks[role]))
        blank = cells.is_null() if cells.dtype.is_temporal() else blank
        filled = pl.when(~blank).then(cells).forward_fill().backward_fill()
        self.table = self.table.having(filled.alias(cells.name))
        return blank.to_numpy()

    def values(
        self, instants: list[str], amounts: list[str]
    ) -> tuple[dict[str, NDArray[np.float64]], float]:
        """Columns in base units. Instants count seconds from an origin, which is returned too."""
        frame, section = self.table.frame, self._section
        cells = {role: frame[self.columns[role]] for role in instants + amounts}
        clocks = [r for r in cells if section.roles[r] is Dimension.TIME and is_clock(cells[r])]
        dated = [
            role
            for role in instants
            if role not in clocks and (section.date_format or not is_numeric(cells[role]))
        ]
        if dated and (undated := set(instants) - set(dated)):
            raise InputError(
                f"{self.table.path}: {quote(self.columns[dated[0]])} holds date-times but"
                f" {quote(self.columns[undated.pop()])} does not. Write both alike."
            )
        shared = [section.units[role] for role in instants if role in section.units]
        units_of = {role: unit for unit in shared for role in instants} | section.units
        found = {role: read_clock(self.table, self.columns[role]) for role in clocks}
        worded = [
            r for r in amounts if r not in clocks and section.roles[r] and has_units(cells[r])
        ]
        found |= {r: read_quantities(self.table, self.columns[r], section.roles[r]) for r in worded}  # type: ignore[arg-type]
        bare = [role for role in cells if role not in clocks + dated + worded]
        units_of |= {
            r: unit for r in bare if r not in section.units and (unit := self._headed_unit(r))
        }
        self._ask_for_units([role for role in bare if role not in instants], instants, units_of)
        found |= self._numbers(bare, units_of)
        for role, series in found.items():
            self.table.check(self.columns[role], series < 0, "is negative.")
            if role in instants and role not in units_of:
                self._check_seconds(role, series, role in clocks)
            self.table.check(self.columns[role], series > LARGEST, "is too large.")
        origin = 0.0
        if dated:
            names = [self.columns[role] for role in dated]
            micros = read_dates(self.table, names, section.date_format, section.timezone)
            first = micros[0][0] // 1_000_000
            found |= {
                r: _divided(m - first * 10**6, 1e6) for r, m in zip(dated, micros, strict=True)
            }
            origin = float(first)
        return {role: series.to_numpy() for role, series in found.items()}, origin

    def labels(self, role: str) -> tuple[NDArray[np.int64], list[str]]:
        """A column of names, as each row's number in a list of them. An empty cell is a name."""
        return _coded(self.table.frame[self.columns[role]])

    def turn_over(self) -> None:
        """For a file that runs newest first, so that rows of one instant come in their true order."""
        self.table = replace(self.table, frame=self.table.frame.reverse())

    def _laid_out(self, section: LogSection) -> LogSection:
        names, self._blanks = set(map(column_key, self.table.names)), {}
        for layout in section.layouts:
            if set(map(column_key, (*layout.columns.values(), *layout.marks))) <= names:
                known, self._blanks = layout.units | section.units, layout.blanks
                for role in (role for role in known if known[role] is None):
                    raise InputError(
                        f"{self.table.path}: files like this give {quote(layout.columns[role])} in"
                        f' several units. Say which this has, like units = {{ {role} = "Mbit" }}.'
                    )
                columns, exclude = (
                    layout.columns | section.columns,
                    layout.exclude | section.exclude,
                )
                return section.model_copy(
                    update={"columns": columns, "units": known, "exclude": exclude}
                )
        return section

    def _ask_for_units(
        self, bare: list[str], instants: list[str], units_of: dict[str, str]
    ) -> None:
        """Where instants are not in seconds, bare lengths of time are as likely in their unit."""
        unit = next((units_of[role] for role in instants if role in units_of), "s")
        unsaid = [r for r in bare if self._section.roles[r] is Dimension.TIME and r not in units_of]
        if unsaid and units.scale(unit, Dimension.TIME) != 1:
            given = self._section.units | dict.fromkeys(unsaid, unit)
            raise InputError(
                f"{self.table.path}: its times are in {unit}, and the unit of"
                f" {listed(self.columns[role] for role in unsaid)} is not given. Write"
                f' units = {{ {", ".join(f"{r} = {quote(u)}" for r, u in given.items())} }}, or "s"'
                " for seconds."
            )

    def _headed_unit(self, role: str) -> str | None:
        dimension, name = self._section.roles[role], self.columns[role]
        try:
            return units.in_heading(name, dimension) if dimension else None
        except ValueError as error:
            raise InputError(
                f'{self.table.path}: the column {quote(name)}: {error} Give it as units = {{ {role} = "..." }}.'
            ) from None

    def _numbers(self, roles: list[str], units_of: dict[str, str]) -> dict[str, pl.Series]:
        section = self._section
        columns = read_numbers(self.table, [self.columns[role] for role in roles], section.decimal)
        found = dict(zip(roles, columns, strict=True))
        for role in units_of.keys() & found.keys():
            factor = units.scale(units_of[role], section.roles[role])  # type: ignore[arg-type]
            # Dividing by 1000 is exact where multiplying by 0.001 is not.
            found[role] = found[role] * factor if factor >= 1 else _divided(found[role], 1 / factor)
        return found

    def _check_seconds(self, role: str, instants: pl.Series, is_time_of_day: bool) -> None:
        """Refuse instants that are plainly not seconds, since they would run without a sign."""
        name, sample = self.columns[role], instants.head(1000).to_numpy()
        if is_time_of_day:
            steps = instants.diff()
            small = steps.filter(steps.abs() < _DAY / 2).to_numpy()
            onwards = steps * (direction(np.append(0, small.cumsum()), 0.5) or 1)
            self.table.check(name, onwards < -_DAY / 2, "may be on the next day. Add dates.")
            return
        digits = instants.head(1000).cast(pl.Int64, strict=False).cast(pl.String)
        if digits.str.contains(
            r"^(19|20)\d\d(0\d|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?$"
        ).all() and _near_whole(sample, 1e-9):
            hint = f'date_format = "%Y%m%d{"%H%M%S"[: len(digits[0] or "") - 8]}" or units = {{ {role} = "s" }}'
            self.table.refuse(name, instants > 0, f"may be a date or seconds. Write {hint}.")
        if (middle := np.median(sample)) > 1e11:
            unit = "ms" if middle < 1e14 else "us" if middle < 1e17 else "ns"
            problem = (
                f'is too large for seconds. Give its unit, like units = {{ {role} = "{unit}" }}.'
            )
            self.table.refuse(name, instants > 1e11, problem)
        # A spreadsheet's dates are days since 1900, whose long fractions are whole seconds.
        in_range = 25_000 < sample.min() <= sample.max() < 60_000
        if in_range and _near_whole(sample * _DAY, 0.01) and not _near_whole(sample * 1e4, 1e-4):
            problem = f'looks like a spreadsheet\'s date. If so, write units = {{ {role} = "d" }}.'
            self.table.refuse(name, instants > 0, problem)

    def _column(self, name: str) -> str:
        matches = [found for found in self.table.names if column_key(found) == column_key(name)]
        if not matches:
            problem = f"there is no column {quote(name)}. {suggest(name, self.table.names)}"
        elif len(matches) > 1:
            problem = f"the columns {listed(matches)} have one name. Rename one."
        elif (kind := self.table.frame[matches[0]].dtype).is_nested() or kind == pl.Binary:
            problem = f"the column {quote(name)} does not hold one number or text a row."
        else:
            return matches[0]
        raise InputError(f"{self.table.path}: {problem}")

    def _exclude(self, name: str, values: list[str], is_asked: bool) -> None:
        codes, labels = _coded(self.table.frame[name])
        unwanted = set(map(_value_key, values))
        keep = np.array([_value_key(label) not in unwanted for label in labels], bool)[codes]
        if is_asked or not keep.all():
            self.notes.append(
                f"{self.table.path.name}: excluded {(~keep).sum():,} rows by {quote(name)}."
            )
        self.table = self.table.where(pl.Series(keep))

    def _require_rows(self, problem: str) -> None:
        if self.table.frame.is_empty():
            raise InputError(f"{self.table.path}: {problem}.")


def _value_key(label: str) -> str | Decimal:
    """Numbers match by value, so 0 is "0.000"."""
    return Decimal(label) if re.fullmatch(r"[-+]?\d+(\.\d*)?", label) else label_key(label)


def _divided(values: pl.Series, divisor: float) -> pl.Series:
    return pl.Series(values.to_numpy() / float(f"{divisor:.12g}"))


def _near_whole(values: NDArray[Any], tolerance: float) -> bool:
    return bool((abs(values - values.round()) < tolerance).all())


def _coded(cells: pl.Series) -> tuple[NDArray[np.int64], list[str]]:
    text = cells.cast(pl.String).fill_null("")
    spellings = text.unique(maintain_order=True)
    labels: dict[str, tuple[int, str]] = {}
    numbers = [labels.setdefault(label_key(s), (len(labels), s.strip()))[0] for s in spellings]
    codes = np.array(numbers, np.int64)[text.cast(pl.Enum(spellings)).to_physical().to_numpy()]
    return codes, [label for _, label in labels.values()]
