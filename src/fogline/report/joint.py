"""The joint part of a report."""

from dataclasses import replace

import polars as pl

from fogline.report import charts
from fogline.report.charts import axis, figure, lines
from fogline.report.gantt import workflow_sections
from fogline.report.groups import group_sections
from fogline.report.network import network_sections
from fogline.report.page import Chart, Section, summary_section
from fogline.results.joint import JointResults


def sections(results: JointResults) -> list[Section]:
    labels = {each: results.label(each) for each in results.policies}
    labelled = pl.col("policy").replace(labels)
    summary, colours = results.summary.with_columns(labelled), charts.palette(labels.values())
    answers = results.answers.with_columns(labelled).filter(pl.col("share") > 0).drop_nulls()
    ranked = summary.fill_null(0).sort("mean_answer", descending=True, maintain_order=True)
    parts = {
        "uplink": ranked["answer_uplink"],
        "machine or device": ranked["mean_answer"] - ranked["answer_uplink"],
    }
    drawn = [
        Chart(
            "Answers against machine-hours",
            "Lower left is better. Bars are 95% intervals.",
            figure(
                charts.trade_off(summary, "machine_hours", "p95_answer", colours),
                axis("machine-hours", rangemode="tozero"),
                axis("p95 answer (s)", summary["p95_answer"].drop_nulls()),
            ),
        ),
        Chart(
            "Times to answer",
            "The share of urgent tasks answered within each time. Further left is better.",
            figure(
                lines(answers, "delay", "share", colours),
                axis("time (s)", answers["delay"]),
                axis("share of urgent tasks", tickformat=".0%"),
            ),
        ),
        Chart(
            "Where an answer's time went",
            "Lending shortens the first part, and placement the second.",
            figure(
                charts.bars(ranked["policy"].to_list(), parts),
                axis("mean seconds"),
                charts.names_axis(),
                barmode="stack",
                legend={"traceorder": "normal"},
            ),
            is_wide=True,
        ),
    ]
    table = summary_section(results, drawn, worst_first=True)
    return [
        replace(table, remarks=[*_contributions(results), *table.remarks]),
        *workflow_sections(results),
        *network_sections(results),
        *group_sections(results),
    ]


def _contributions(results: JointResults) -> list[str]:
    rows = {row["policy"]: row for row in results.summary.iter_rows(named=True)}
    if not results.roles:
        return []
    neither, *others = results.roles

    def change(label: str, key: str) -> str:
        before, after = rows[neither][key], rows[label][key]
        return f"{after / before - 1:+z.0%}" if before and after is not None else "unknown"

    def dropped(label: str) -> str:
        return results.label(label).removeprefix(label)

    return [f"Against neither half ({results.label(neither)}):"] + [
        f"  {results.roles[label]}: p95 answer {change(label, 'p95_answer')}, other tasks' delay"
        f" {change(label, 'ordinary_delay')}, machine-hours {change(label, 'machine_hours')}"
        f"{dropped(label)}"
        for label in others
    ]
