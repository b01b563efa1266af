"""Made-up traffic for model servers: users who each send a few requests in a row to one model."""

import numpy as np
import polars as pl


def scenario(seed, folder, count=8000):
    """A fleet and a trace, of which each seed has other sizes, speeds, load times and popularity."""
    rng = np.random.default_rng(seed)
    models, run = int(rng.choice([12, 40, 150])), rng.choice([4.0, 12.0, 30.0])
    load, holds = run * rng.choice([0.4, 0.8, 2.0]), int(rng.choice([1, 2, 2, 3, 4]))
    speeds = [[1], [1, 2], [0.5, 1, 2], [1, 3]][rng.integers(4)]
    machines = [
        {
            "name": f"speed-{speed}",
            "count": int(rng.integers(2, 7)),
            "slots": int(rng.choice([1, 1, 1, 2])),
            "speed": speed,
            "memory": f"{8 * holds} GB",
            "boot": 5,
        }
        for speed in speeds
    ]
    power = sum(each["count"] * each["slots"] * each["speed"] for each in machines)
    length = rng.choice([1.5, 4, 10])
    rate, sessions = rng.uniform(0.08, 0.3) * power / (run + load / 2) / length, int(count / length)
    even = rng.exponential(1 / rate, sessions).cumsum()
    starts = even + 0.8 * even[-1] / (12 * np.pi) * np.sin(
        12 * np.pi * even / even[-1]
    )  # six "days"
    popularity = np.arange(1, models + 1) ** -rng.uniform(0.8, 1.5)
    model = rng.choice(models, sessions, p=popularity / popularity.sum())
    session = np.repeat(np.arange(sessions), rng.geometric(1 / length, sessions))
    gaps = rng.exponential(run * rng.choice([0.5, 1.5, 4]), len(session)).cumsum()
    typical = run * rng.lognormal(0, 0.3, models)
    trace = {
        "arrival": starts[session] + gaps - gaps[np.searchsorted(session, session)],
        "runtime": typical[model[session]] * rng.lognormal(-0.125, 0.5, len(session)),
        "kind": model[session],
        "asset": model[session],
    }
    pl.DataFrame(trace).write_parquet(path := f"{folder}/sessions-{seed}.parquet")
    return {
        "machines": machines,
        "assets": [{"match": "*", "memory": "8 GB", "load": load}],
        "placement": {"idle_timeout": 10 * (run + load), "beta": 0},
        "tasks": {"file": path, "size": 0},
    }
