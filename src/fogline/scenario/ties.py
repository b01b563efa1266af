"""Which of a subject's on and off rows came last, where several have the same time.

There are two kinds of evidence: the direction in which the subject's rows run in the file, and that
ons and offs take turns. Where they disagree, or there is neither, the user must say.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.tables.order import CLEAR, direction

Flags = NDArray[np.bool_]


def last_words(
    subject: NDArray[np.int64], time: NDArray[np.float64], is_on: Flags
) -> tuple[Flags, Flags]:
    """For each row: whether it holds the state that its instant leaves, and whether that is unclear."""
    rows = pl.DataFrame({"subject": subject, "time": time, "on": is_on})
    on, step = pl.col("on"), pl.col("time").diff()
    forward, back = (step > 0).sum().over("subject"), (step < 0).sum().over("subject")
    runs = (
        pl.when(forward + back == 0)
        .then(direction(time) or _most_subjects(rows))
        .when(forward > CLEAR * (forward + back))
        .then(1)
        .when(back > CLEAR * (forward + back))
        .then(-1)
    )
    instants = (
        rows.with_columns(runs=runs)
        .group_by("subject", "time")
        .agg(
            is_tied=on.any() & ~on.all(),
            balance=(2 * on.cast(pl.Int64) - 1).sum(),
            by_file=pl.when(pl.first("runs") > 0)
            .then(on.last())
            .when(pl.first("runs") < 0)
            .then(on.first()),
        )
        .sort("subject", "time")
    )
    # If they take turns, as many ons as offs leave the state as it was.
    said = pl.when(pl.col("balance") != 0).then(pl.col("balance") > 0)
    by_turns = pl.coalesce(said.forward_fill(), ~said.backward_fill(), False).over("subject")
    repeats = (said == said.forward_fill().shift()) | (pl.col("balance").abs() > 1)
    turns = pl.when(~repeats.any().over("subject")).then(by_turns)
    left = pl.coalesce(pl.when(~pl.col("is_tied")).then(said), "by_file", turns)
    is_unclear = pl.col("is_tied") & (left.is_null() | (turns != left).fill_null(False))
    found = rows.join(
        instants.select("subject", "time", left=left, is_unclear=is_unclear),
        ["subject", "time"],
        maintain_order="left",
    )
    return (found["on"] == found["left"]).fill_null(False).to_numpy(), found[
        "is_unclear"
    ].to_numpy()


def _most_subjects(rows: pl.DataFrame) -> int:
    """The direction of a file that goes subject by subject."""
    steps = rows.select(pl.col("time").diff().over("subject").fill_null(0)).to_series()
    return direction(steps.cum_sum().to_numpy())
