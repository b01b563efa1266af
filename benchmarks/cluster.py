"""A sweep on a Dask cluster of one worker process, and of two."""

from functools import partial

from common import print_table, race
from distributed import LocalCluster

import fogline

GRID, SEEDS = {"placement.beta": [0.1, 0.3, 0.5, 0.7]}, 8

if __name__ == "__main__":
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    sweep = partial(
        fogline.sweep, "offloading-paper", GRID, "adaptive", seeds=SEEDS, set={"tasks.count": 1e6}
    )
    with LocalCluster(n_workers=1, **options) as one, LocalCluster(n_workers=2, **options) as two:
        clusters = {"one worker": one, "two workers": two}
        rates = race(
            {
                name: (4 * SEEDS, partial(sweep, scheduler=each.scheduler_address))
                for name, each in clusters.items()
            },
            2,
        )
    rows = [
        [name, f"{rate:.2f}", f"{rate / rates['one worker']:.2f}x"] for name, rate in rates.items()
    ]
    print_table("Runs a second, each of a million tasks", ["", "runs", "speed-up"], rows)
