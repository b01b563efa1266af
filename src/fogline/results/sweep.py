"""Summaries of a sweep's table of runs."""

from collections.abc import Sequence

import polars as pl

from fogline.results.figures import means_and_margins
from fogline.results.joint import MEAN_ANSWER, P95_ANSWER
from fogline.results.lending import RATE_CHANGES, UNMET
from fogline.results.tasks import MACHINE_HOURS, MEAN_DELAY, P95_DELAY

MEASURES = {
    "placement": (MEAN_DELAY, MACHINE_HOURS),
    "lending": (UNMET, RATE_CHANGES),
    "joint": (P95_ANSWER, MACHINE_HOURS),
}
ALSO = {"placement": [P95_DELAY], "joint": [MEAN_ANSWER, MEAN_DELAY, P95_DELAY]}  # in the table


def summarise(runs: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """A row for each point and policy."""
    return means_and_margins(runs.drop("seed"), [*keys, "decision", "policy"])


def paired(runs: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """As `summarise`, of each policy's figures less those of its half's first policy."""
    same = [*keys, "decision", "seed"]
    figures = pl.exclude(*same, "policy")
    is_first = pl.col("policy") == pl.col("policy").first().over("decision")
    return summarise(
        runs.with_columns(figures - figures.first().over(same)).filter(~is_first), keys
    )
