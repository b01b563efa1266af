"""Made-up workflows, the HEFT paper's example, and a HEFT in plain Python that shares no code with ours."""

import numpy as np

# Topcuoglu, Hariri and Wu (2002), Figure 3: each step's time on three processors, and the edges' costs.
PAPER_TIMES = [
    *((14, 16, 9), (13, 19, 18), (11, 13, 19), (13, 8, 17), (12, 13, 10)),
    *((13, 16, 9), (7, 15, 11), (5, 11, 14), (18, 12, 20), (21, 7, 16)),
]
PAPER_EDGES = [
    *(
        (1, 2, 18),
        (1, 3, 12),
        (1, 4, 9),
        (1, 5, 11),
        (1, 6, 14),
        (2, 8, 19),
        (2, 9, 16),
        (3, 7, 23),
    ),
    *((4, 8, 27), (4, 9, 23), (5, 9, 13), (6, 8, 15), (7, 10, 17), (8, 10, 11), (9, 10, 13)),
]


def random_steps(rng, count, reach=12):
    """In order. Each has up to three parents among the latest, and some have inputs and results."""
    steps = []
    for n in range(count):
        parents = (
            sorted(set(rng.integers(max(n - reach, 0), n, rng.integers(4)).tolist())) if n else []
        )
        step = {
            "name": f"s{n}",
            "runtime": rng.uniform(0.2, 4),
            "after": {f"s{p}": int(rng.uniform(1e5, 6e6)) for p in parents},
        }
        steps.append(
            step
            | {
                key: int(rng.uniform(1e5, 3e6))
                for key in ("size", "result_size")
                if rng.random() < 0.3
            }
        )
    return steps


def with_units(steps):
    """Bare sizes are bytes."""

    def size(value):
        return value if isinstance(value, str) else f"{value} B"

    return [
        step
        | {key: size(step[key]) for key in ("size", "result_size") if key in step}
        | ({"after": {k: size(v) for k, v in after.items()}} if isinstance(after, dict) else {})
        for step in steps
        for after in [step.get("after")]
    ]


def plain_heft(steps, speeds, rates):
    """Each step's machine, start and end. `rates` are the bytes a second of each machine's link."""
    machines, speeds, rates = range(len(speeds)), list(map(float, speeds)), list(map(float, rates))
    per_byte = float(
        np.mean([1 / min(rates[a], rates[b]) for a in machines for b in machines if a != b])
    )
    slowness, to_source = (sum(1 / x for x in each) / len(each) for each in (speeds, rates))
    onward, ranks = {step["name"]: step.get("result_size", 0) * to_source for step in steps}, {}
    for step in reversed(steps):
        rank = ranks[step["name"]] = onward[step["name"]] + step["runtime"] * slowness
        for parent, size in step["after"].items():
            onward[parent] = max(onward[parent], rank + size * per_byte)
    placed, busy = {}, [[] for _ in machines]
    for step in sorted(steps, key=lambda step: -ranks[step["name"]]):
        offers = []
        for m in machines:
            start, seconds = step.get("size", 0) / rates[m], step["runtime"] / speeds[m]
            for parent, size in step["after"].items():
                there, _, end = placed[parent]
                start = max(start, end + (there != m) * size / min(rates[there], rates[m]))
            for taken_from, taken_until in busy[m]:
                if start + seconds <= taken_from:
                    break
                start = max(start, taken_until)
            offers.append(
                (start + seconds + step.get("result_size", 0) / rates[m], m, start, start + seconds)
            )
        _, m, start, end = min(offers)
        placed[step["name"]], busy[m] = (m, start, end), sorted([*busy[m], (start, end)])
    return placed
