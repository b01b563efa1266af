"""The report of a sweep: fronts, a curve along each key, and paired differences."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from fogline.report import charts
from fogline.report.charts import axis, figure
from fogline.report.page import Chart, Grid, Section
from fogline.results.figures import Measure
from fogline.results.sweep import ALSO, MEASURES, paired, summarise
from fogline.results.tasks import FAILURES, MEAN_DELAY, MISSED

_MOST_ROWS, _MOST_LINES = 5_000, 500  # past which a browser is slow; the page then says so


def sections(runs: pl.DataFrame, keys: Sequence[str]) -> list[Section]:
    found = []
    for (decision,), rows in runs.group_by("decision", maintain_order=True):
        gain, cost = MEASURES[decision]
        summary, differences = summarise(rows, keys), paired(rows, keys)
        failures = [m for m in (*FAILURES, MISSED) if m.key in rows and rows[m.key].sum()]
        delay = [MEAN_DELAY] * (decision == "joint")
        drawn = [_front(summary, keys, gain, cost)]
        drawn += [
            _curve(summary, keys, key, each, each.title.capitalize())
            for key in keys
            for each in (gain, *delay, *failures, cost)
        ]
        lead = f"{rows.height:,} runs. Means over seeds, ± their 95% intervals."
        lead += _left_out(summary, keys)
        found.append(
            Section(
                decision.capitalize(),
                lead,
                _grid(summary, keys, [gain, *ALSO.get(decision, ()), *failures, cost]),
                charts=drawn,
            )
        )
        if not differences.is_empty():
            lead = f"Each policy less {rows['policy'][0]}, seed by seed. An interval across zero may be chance."
            lead += _left_out(differences, keys)
            drawn = [
                _curve(differences, keys, keys[0], each, f"Difference in {each.title}")
                for each in (gain, cost)
            ]
            found.append(
                Section(
                    f"Paired differences in {decision}",
                    lead,
                    _grid(differences, keys, [gain, cost]),
                    charts=drawn,
                )
            )
    return found


def _left_out(table: pl.DataFrame, keys: Sequence[str]) -> str:
    lines = max(table.select("policy", *set(keys) - {key}).n_unique() for key in keys)
    rows = (
        f" Only the first {_MOST_ROWS:,} of {table.height:,} rows are shown; sweep.parquet has all."
    )
    drawn = f" A chart draws only the first {_MOST_LINES} of its lines, of up to {lines:,}."
    return rows * (table.height > _MOST_ROWS) + drawn * (lines > _MOST_LINES)


def _grid(table: pl.DataFrame, keys: Sequence[str], measures: Sequence[Measure]) -> Grid:
    rows = [
        [
            row["policy"],
            *(str(row[key]) for key in keys),
            *(m.write(row[m.key], row[f"{m.key}_margin"]) for m in measures),
        ]
        for row in table.head(_MOST_ROWS).iter_rows(named=True)
    ]
    return Grid(["policy", *keys, *(each.title for each in measures)], rows)


def _axis_of(measure: Measure, values: pl.Series) -> charts.Figure:
    if measure.unit == "%":
        return axis(measure.title, tickformat=".1~%")
    positive = values if (values > 0).all() else None
    return axis(measure.title + f" ({measure.unit})" * (measure.unit == "s"), positive)


def _lines(
    table: pl.DataFrame, keys: Sequence[str], along: str, x: str, y: str
) -> list[charts.Figure]:
    """A line along one key, for each policy and each value of the other keys."""
    others = [key for key in keys if key != along]
    groups = list(table.group_by("policy", *others, maintain_order=True))[:_MOST_LINES]
    colours, traces = charts.palette(map(str, range(len(groups)))), []
    for ((policy, *values), part), colour in zip(groups, colours.values(), strict=True):
        name = ", ".join(
            [
                policy,
                *(
                    f"{key.split('.')[-1]} {value}"
                    for key, value in zip(others, values, strict=True)
                ),
            ]
        )
        across: list[Any] = (
            charts.short(part[x])
            if part[x].dtype.is_numeric()
            else [charts.text(str(v)) for v in part[x]]
        )
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": charts.text(name),
                "x": across,
                "y": charts.short(part[y]),
                "text": [charts.text(f"{along} = {value}") for value in part[along]],
                "error_y": {"array": charts.short(part[f"{y}_margin"]), "thickness": 1, "width": 0},
                "line": {"color": colour, "width": 1.8},
            }
        )
    return traces


def _front(summary: pl.DataFrame, keys: Sequence[str], gain: Measure, cost: Measure) -> Chart:
    along = next((key for key in keys if key.endswith("beta")), keys[0])
    drawn = figure(
        _lines(summary, keys, along, cost.key, gain.key),
        _axis_of(cost, summary[cost.key]),
        _axis_of(gain, summary[gain.key]),
    )
    return Chart(
        f"{gain.title.capitalize()} against {cost.title}",
        f"Lower left is better. Lines follow {along}.",
        drawn,
        is_wide=True,
    )


def _curve(
    table: pl.DataFrame, keys: Sequence[str], key: str, measure: Measure, title: str
) -> Chart:
    x = (
        axis(charts.text(key))
        if table[key].dtype.is_numeric()
        else axis(charts.text(key), type="category")
    )
    drawn = figure(
        _lines(table, keys, key, key, measure.key), x, _axis_of(measure, table[measure.key])
    )
    return Chart(f"{title} by {key}", "Bars are 95% intervals.", drawn)
