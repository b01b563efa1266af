"""The lending half of a report."""

from collections.abc import Mapping

import polars as pl

from fogline.report import charts
from fogline.report.charts import axis, figure, lines
from fogline.report.page import Chart, Section, summary_section
from fogline.results.lending import LendingResults

_TIMELINE_EMERGENCIES, _TIMELINE_LOANS, _TIMELINE_LENDERS, _TIMELINE_BORROWERS = 60, 600, 12, 20


def sections(results: LendingResults) -> list[Section]:
    colours = charts.palette(results.policies)
    drawn = [
        _trade_off(results, colours),
        _by_priority(results, "unmet", "Unmet need by priority", "Of the extra that they wanted."),
        _by_priority(results, "given_up", "What the lenders gave up", "Of their own bandwidth."),
        *_timeline(results),
    ]
    found = [summary_section(results, drawn)]
    if not results.curves.is_empty():
        lead = (
            "The learner learns as it meets the log's emergencies. Each point covers all so far."
            if results.learned_online
            else "The learner trains on other emergencies first. Each point is a check with no"
            " exploring, and the first is the untrained learner."
        )
        middle = results.curves.group_by("policy", "emergencies", maintain_order=True).median()
        x = axis("emergencies learned from")
        curves = [
            Chart(
                title,
                "Median over seeds.",
                figure(lines(middle, "emergencies", key, colours), x, y),
            )
            for title, key, y in (
                ("SBM while learning", "sbm", axis("SBM")),
                (
                    "Unmet need while learning",
                    "unmet",
                    axis("unmet", tickformat=".1~%", rangemode="tozero"),
                ),
            )
        ]
        found.append(Section("Learning to lend", lead, charts=curves))
    return found


def _trade_off(results: LendingResults, colours: Mapping[str, str]) -> Chart:
    return Chart(
        "Unmet need against rate changes",
        "Lower left is better: each change disturbs a device. Bars are 95% intervals.",
        figure(
            charts.trade_off(results.summary, "rate_changes", "unmet", colours),
            axis("rate changes"),
            axis("unmet need", tickformat=".1~%"),
        ),
    )


def _by_priority(results: LendingResults, key: str, title: str, caption: str) -> Chart:
    table = results.by_priority.drop_nulls(key).pivot("policy", index="priority", values=key)
    names = [f"priority {priority}" for priority in table["priority"]]
    parts = {policy: table[policy] for policy in results.policies if policy in table.columns}
    x = axis("", tickformat=".1~%", rangemode="tozero")
    return Chart(title, caption, figure(charts.bars(names, parts), x, charts.names_axis()))


def _timeline(results: LendingResults) -> list[Chart]:
    best = results.summary.sort("unmet", maintain_order=True)["policy"][0]
    loans = results.loans.filter(policy=best).head(_TIMELINE_LOANS)
    if loans.is_empty():
        return []
    begins = loans.filter(~pl.col("start").is_in(pl.col("end").implode().over("borrower")))["start"]
    until = (
        begins[_TIMELINE_EMERGENCIES] if len(begins) > _TIMELINE_EMERGENCIES else max(loans["end"])
    )
    until = until or max(loans["end"])
    borrowers = loans.filter(pl.col("start") < until)["borrower"].unique(maintain_order=True)
    rows = {name: row for row, name in enumerate(borrowers.head(_TIMELINE_BORROWERS))}
    loans = loans.filter(pl.col("start") < until, pl.col("borrower").is_in(list(rows)))
    named = loans["lender"].unique(maintain_order=True).head(_TIMELINE_LENDERS).to_list()
    x, unit = charts.time_axis(pl.Series([until]))
    lanes, bars = charts.palette([*named, "(others)"]), []
    loans = loans.with_columns(
        lane=pl.when(pl.col("lender").is_in(named)).then("lender").otherwise(pl.lit("(others)"))
    )
    for (lane,), part in loans.group_by("lane", maintain_order=True):
        offset = (list(lanes).index(lane) + 0.5) / len(lanes) * 0.8 - 0.4
        spells = [
            (start / unit, min(end, until) / unit, None)
            for start, end in part["start", "end"].rows()
        ]
        labels = [
            charts.text(f"{lender} lends {rate / 1e6:.3g} Mbit/s to {borrower}")
            for lender, borrower, rate in part["lender", "borrower", "rate"].rows()
        ]
        bars.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": charts.text(lane),
                "x": charts.short(time for spell in spells for time in spell),
                "y": charts.short(
                    rows[name] + offset for name in part["borrower"] for _ in range(3)
                ),
                "text": [label for label in labels for _ in range(3)],
                "hoverinfo": "text",
                "line": {"color": lanes[lane], "width": 3},
                "marker": {"size": 3, "symbol": "square"},
            }
        )
    y = axis(
        "",
        tickvals=list(rows.values()),
        ticktext=list(map(charts.text, rows)),
        autorange="reversed",
    )
    caption = f"The first loans under {best}, on the first seed. A row is a borrower, and a colour a lender."
    return [Chart("Who lent to whom", caption, figure(bars, x, y), is_wide=True)]
