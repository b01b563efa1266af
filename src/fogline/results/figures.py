"""The figures that runs report, how they are written, and how sure their means are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fogline.units import number


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    unit: str = ""
    more_is_better: bool = False
    digits: int = 3

    def write(self, value: float | None, margin: float | None = None) -> str:
        """A value with its unit and, where it is known and not zero, its margin."""
        if value is None:
            return "none"
        scale = 100 if self.unit == "%" else 1
        text = number(value * scale, self.digits)
        if margin:
            decimals = len(text.partition(".")[2])
            text += f" ±{margin * scale:,.{decimals}f}" if abs(value) < 1e9 else ""
        return text + {"": "", "%": "%"}.get(self.unit, f" {self.unit}")

    def name(self, figures: Mapping[str, float]) -> str:
        return f"{self.title} {self.write(figures[self.key])}"


def margin(samples: ArrayLike) -> float | None:
    """Half the width of the 95% interval of a mean, by Student's t. One sample gives None."""
    values = np.asarray(samples, np.float64)
    if len(values) < 2:
        return None
    if not np.ptp(values):
        return 0.0
    from scipy.special import stdtrit  # takes a tenth of a second, which some runs can save

    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))


def mean_by(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Group means. Polars' own adds in an order that varies, and so would their last digits."""
    groups = table.group_by(keys, maintain_order=True).agg(pl.all().sort())
    return groups.with_columns(pl.exclude(keys).list.mean())


def means_and_margins(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """For each group, every other column's mean and, as NAME_margin, half its 95% interval."""
    groups = table.group_by(keys, maintain_order=True).agg(
        pl.all().cast(pl.Float64).fill_null(math.nan)
    )
    columns = []
    for samples in groups.drop(keys):
        each = [values.to_numpy() for values in samples]
        columns.append(
            pl.Series(samples.name, [v.mean() if np.ptp(v) else v[0] for v in each], pl.Float64)
        )
        columns.append(pl.Series(f"{samples.name}_margin", list(map(margin, each)), pl.Float64))
    return groups.select(keys).hstack(columns).fill_nan(None)
