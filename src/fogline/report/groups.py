"""The tables of a report by kind and by device."""

import polars as pl

from fogline.report.page import Grid, Section
from fogline.results.tasks import FAILURES, MEAN_DELAY, MISSED, TaskResults

_MOST = 200  # kinds or devices


def group_sections(results: TaskResults) -> list[Section]:
    found = []
    measures = [MEAN_DELAY, *(each for each in (*FAILURES, MISSED) if each in results.shown)]
    for key, table in (("kind", results.by_kind), ("device", results.by_device)):
        if (count := table[key].n_unique()) < 2:
            continue
        lead = f"Each policy's tasks of all seeds together, for each {key}."
        if count > _MOST:
            worst = (
                table.group_by(key).agg(pl.max("mean_delay")).top_k(_MOST, by=["mean_delay", key])
            )
            table = table.filter(pl.col(key).is_in(worst[key].implode()))
            lead += f" These are the {_MOST} slowest of {count:,}; results.json has all."
        table = table.with_row_index().sort(pl.min("index").over(key), "index")
        rows = [
            [
                row[key] or "(no name)",
                row["policy"],
                f"{row['tasks']:,.0f}",
                *(m.write(row[m.key]) for m in measures),
            ]
            for row in table.iter_rows(named=True)
        ]
        headers = [key, "policy", "tasks a seed", *(each.title for each in measures)]
        found.append(Section(f"By {key}", lead, Grid(headers, rows), is_detail=True))
    return found
