"""A file's rows, with the means to say where in the file a bad one is."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, Self

import polars as pl

from fogline.errors import InputError, printable, quote

MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 10_000
ROW = "\0row"  # a column that holds each row's place among the file's records


@dataclass(frozen=True)
class Table:
    path: Path
    frame: pl.DataFrame
    locate: Callable[[int], str]  # from a value of ROW to words such as "line 7"
    separator: str | None = None  # "" in a workbook; None in a format that can mark a missing value
    notes: tuple[str, ...] = ()  # on what reading it has left out

    @property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if name != ROW]

    def where(self, keep: pl.Series) -> Self:
        return replace(self, frame=self.frame.filter(keep))

    def having(self, column: pl.Expr) -> Self:
        return replace(self, frame=self.frame.with_columns(column))

    def first(self, among: pl.Series) -> int:
        rows = among.arg_true()
        return rows[self.frame[ROW].gather(rows).arg_min() or 0]

    def refuse(self, name: str, bad: pl.Series, problem: str) -> NoReturn:
        """Report the row where `bad` holds that is first in the file."""
        row = self.first(bad)
        cell = quote("" if (value := self.frame[name][row]) is None else value)
        place = self.locate(self.frame[ROW][row])
        raise InputError(f"{self.path}, {place}: {printable(name)}: {cell} {problem}")

    def check(self, name: str, bad: pl.Series, problem: str) -> None:
        if bad.any():
            self.refuse(name, bad, problem)


def column_key(name: str) -> str:
    """What two spellings of one column's name share: "Exec Time " is "exec_time"."""
    return re.sub(r"[\s_-]+", "_", label_key(name).lstrip("# "))


def label_key(label: object) -> str:
    """What two spellings of one label share: case, padding, a full stop and "7.0" for 7 do not count."""
    text = unicodedata.normalize("NFKC", str(label)).strip().casefold().removesuffix(".")
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text
