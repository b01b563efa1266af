"""What every benchmark shares: one core, interleaved repeats, and a table."""

import os
import time

from rich import box
from rich.console import Console
from rich.table import Table


def use_one_core():
    """Call it before importing anything that starts threads."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ[name] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def race(contenders, rounds=5):
    """Each contender's best rate. One is (steps, function); they take turns, to share any noise."""
    best = dict.fromkeys(contenders, 0.0)
    for _ in range(rounds):
        for name, (steps, function) in contenders.items():
            began = time.perf_counter()
            function()
            best[name] = max(best[name], steps / (time.perf_counter() - began))
    return best


def search(cost, constants, rounds):
    """The cross-entropy method, on the constants' logarithms. Gives the best, and their cost."""
    import numpy as np  # not before `use_one_core`

    rng, mean = np.random.default_rng(0), np.log(list(constants.values()))
    spread = np.full(len(mean), 0.5)
    for _ in range(rounds):
        best = np.array(sorted(mean + spread * rng.standard_normal((18, len(mean))), key=cost)[:5])
        mean, spread = best.mean(axis=0), 0.6 * spread + 0.4 * best.std(axis=0)
    return dict(zip(constants, np.exp(mean).round(2).tolist(), strict=True)), cost(mean)


def print_table(title, headers, rows):
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    console = Console(width=200, highlight=False)
    console.print(title, table)
