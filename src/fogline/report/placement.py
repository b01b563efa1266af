"""The placement half of a report."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from fogline.report import charts
from fogline.report.charts import axis, figure, lines
from fogline.report.gantt import workflow_sections
from fogline.report.groups import group_sections
from fogline.report.network import network_sections
from fogline.report.page import Chart, Section, summary_section
from fogline.results.placement import PlacementResults


def sections(results: PlacementResults) -> list[Section]:
    table, names = (
        summary_section(results),
        {each: results.label(each) for each in results.policies},
    )
    network = [*workflow_sections(results), *network_sections(results)]
    named = {
        key: getattr(results, key).with_columns(pl.col("policy").replace(names))
        for key in ("runs", "delays", "awake", "curves")
    }
    results, colours = replace(results, **named), charts.palette(names.values())
    drawn = [
        _trade_off(results, colours),
        _distributions(results, colours),
        replace(_breakdown(results), is_wide=True),
        _awake(results, colours),
    ]
    found = [replace(table, charts=drawn), *network, *group_sections(results)]
    if not results.curves.is_empty():
        lead = (
            "The learners learn as they place the trace's tasks. Each point covers the tasks since"
            " the one before."
            if results.learned_online
            else "The learners train on other tasks first. Each point is a check with no exploring,"
            " and the first is the untrained learner."
        )
        found.append(Section("Learning to place", lead, charts=learning(results.curves, colours)))
    return found


def learning(curves: pl.DataFrame, colours: Mapping[str, str]) -> list[Chart]:
    middle = curves.group_by("policy", "tasks", maintain_order=True).median()

    def chart(key: str, title: str, caption: str, y: charts.Figure) -> Chart:
        drawn = figure(lines(middle, "tasks", key, colours), axis("tasks learned from"), y)
        return Chart(title, f"{caption} Median over seeds.", drawn)

    delays = axis("mean delay (s)", middle["mean_delay"])
    return [
        chart("mean_delay", "Delay while learning", "Lower is better.", delays),
        chart(
            "reward", "Discounted cumulative reward", "The mean reward ÷ (1 − γ).", axis("reward")
        ),
        chart("q", "Q of the chosen actions", "For tlrl, the paper's global Q.", axis("Q")),
    ]


def _trade_off(results: PlacementResults, colours: Mapping[str, str]) -> Chart:
    summary = results.summary
    return Chart(
        "Delay against machine-hours",
        "Lower left is better. Bars are 95% intervals.",
        figure(
            [*charts.trade_off(summary, "machine_hours", "mean_delay", colours), _floor(results)],
            axis("machine-hours", rangemode="tozero"),
            axis("mean delay (s)", summary["mean_delay"]),
        ),
    )


def _floor(results: PlacementResults) -> charts.Figure:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": "floor",
        "x": charts.short([0, 1.05 * max(results.summary["machine_hours"])]),
        "y": charts.short([results.floor] * 2),
        "line": {"color": "#566270", "dash": "dot", "width": 1},
    }


def _distributions(results: PlacementResults, colours: Mapping[str, str]) -> Chart:
    delays = results.delays.filter(pl.col("share") > 0)
    return Chart(
        "Delay distributions",
        "The share of tasks done within each delay, up to 99.9%. Further left is better.",
        figure(
            lines(delays, "delay", "share", colours),
            axis("delay (s)", delays["delay"]),
            axis("share of tasks", tickformat=".0%"),
        ),
    )


def _breakdown(results: PlacementResults) -> Chart:
    ranked = results.summary.fill_null(0).sort("mean_delay", maintain_order=True)
    parts: dict[str, pl.Series] = {
        part: ranked[part]
        for part in ("uplink", "boot", "upload", "wait", "load", "run", "reply")
        if part in ranked.columns
    }
    x, caption = (
        axis("mean seconds a task"),
        "Waiting is for the link, a slot, memory, or a failure to be noticed.",
    )
    # One overloaded policy would squash the rest into slivers.
    if ranked["mean_delay"][-1] > (cut := 4 * ranked["mean_delay"][(ranked.height - 1) // 2]) > 0:
        x, caption = x | {"range": [0, cut]}, f"{caption} The longest bars are cut off."
    bars = charts.bars(ranked["policy"].to_list(), parts)
    layout = {"barmode": "stack", "legend": {"traceorder": "normal"}}
    return Chart("Where the delay went", caption, figure(bars, x, charts.names_axis(), **layout))


def _awake(results: PlacementResults, colours: Mapping[str, str]) -> Chart:
    x, unit = charts.time_axis(results.awake["time"])
    awake = results.awake.with_columns(pl.col("time") / unit)
    return Chart(
        "Machines awake over time",
        "On the first seed. The area under a line is its machine-hours.",
        figure(
            lines(awake, "time", "machines", colours, width=1.2),
            x,
            axis("machines awake", rangemode="tozero"),
        ),
        is_wide=True,
    )
