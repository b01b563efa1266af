"""The few shapes of chart that reports use, as Plotly's plain dictionaries."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import polars as pl

from fogline.units import time_unit

Figure = dict[str, Any]

_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f"),
    *("#6a3d9a", "#a6a21b", "#8c564b", "#e6194b", "#000000", "#17becf", "#332288"),
)


def palette(names: Iterable[str]) -> dict[str, str]:
    """One colour for each name, to keep across the charts of a page."""
    return dict(zip(names, cycle(_COLOURS), strict=False))


def text(name: str) -> str:
    """Plotly reads tags in labels, so a user's name is escaped to stay text."""
    return html.escape(name, quote=False)


def short(values: Iterable[float | None]) -> list[float | None]:
    return [
        None if value is None or math.isnan(value) else float(f"{value:.6g}") for value in values
    ]


def axis(title: str, values: pl.Series | None = None, **more: Any) -> dict[str, Any]:
    """An axis that turns logarithmic if its `values` span more than a factor of 20."""
    spec = {"title": {"text": title}, "gridcolor": "#e8ecf0", "zeroline": False, "automargin": True}
    positive = [] if values is None else values.filter(values.fill_nan(0) > 0).to_list()
    if positive and max(positive) > 20 * min(positive):
        spec |= {"type": "log", "title": {"text": f"{title}, log scale"}}
        spec |= (
            {"dtick": "D2", "minorloglabels": "complete"}
            if max(positive) < 3e3 * min(positive)
            else {}
        )
    return spec | more


def time_axis(seconds: pl.Series) -> tuple[dict[str, Any], float]:
    """An axis in a unit that suits a span of time, and that unit's seconds."""
    name, length = time_unit(max(seconds, default=0))
    return axis(f"time ({name})"), length


def figure(traces: Sequence[Figure], x: Figure, y: Figure, **layout: Any) -> Figure:
    return {
        "data": list(traces),
        "layout": {
            "xaxis": x,
            "yaxis": y,
            "showlegend": True,
            "margin": {"l": 10, "r": 10, "t": 24, "b": 10},
            "font": {"family": "system-ui, sans-serif", "color": "#1c2530"},
            "hoverlabel": {"namelength": -1},
            **layout,
        },
    }


def lines(
    table: pl.DataFrame, x: str, y: str, colours: Mapping[str, str], by: str = "policy", **line: Any
) -> list[Figure]:
    """A line for each value of the column `by`."""
    return [
        {
            "type": "scatter",
            "mode": "lines" if part.height > 1 else "markers",
            "name": text(name),
            "x": short(part[x]),
            "y": short(part[y]),
            "line": {"color": colours[name], "width": 1.8, **line},
        }
        for (name,), part in table.drop_nulls(y).group_by(by, maintain_order=True)
    ]


def trade_off(summary: pl.DataFrame, x: str, y: str, colours: Mapping[str, str]) -> list[Figure]:
    """A point for each policy, with its intervals."""
    symbols = cycle(("circle", "square", "diamond", "triangle-up", "cross"))
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": text(row["policy"]),
            "marker": {"color": colours[row["policy"]], "size": 11, "symbol": symbol},
            **{side: short([row[key]]) for side, key in (("x", x), ("y", y))},
            **{
                f"error_{side}": {
                    "array": short([row[f"{key}_margin"]]),
                    "thickness": 1,
                    "width": 0,
                }
                for side, key in (("x", x), ("y", y))
            },
        }
        for row, symbol in zip(summary.iter_rows(named=True), symbols, strict=False)
    ]


def bars(names: Sequence[str], parts: Mapping[str, Iterable[float | None]]) -> list[Figure]:
    """A horizontal bar for each name and part."""
    return [
        {
            "type": "bar",
            "orientation": "h",
            "name": text(part),
            "y": list(map(text, names)),
            "x": short(parts[part]),
            "marker": {"color": colour},
        }
        for part, colour in palette(parts).items()
    ]


def names_axis() -> Figure:
    return axis("", type="category", autorange="reversed", dtick=1, ticklabelstandoff=6)
