"""fogline.Executor against Dask's own scheduler, on real workers behind shaped links.

    python benchmarks/live_placement.py [uneven] [changing] [equal] [memory] [pipeline]

Each contender gets a lab of its own and the same tasks. Tasks sleep, so two cores are enough.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
from common import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lab import Lab, set_rate

LINKS = [10e6, 8e6, 4e6, 2e6, 1e6, 0.5e6]
AT_ONCE = 4  # labs; the idle workers of more would fill two cores
ROUNDS = 2
RUNTIME, IDLE_TIMEOUT = 0.4, 10.0


def work(content, seconds):
    time.sleep(seconds)


def arrivals(seed, phases):
    """Poisson, for each phase's seconds and rate."""
    rng, times, begins = np.random.default_rng(seed), [], 0
    for seconds, rate in phases:
        times += sorted(begins + rng.random(rng.poisson(seconds * rate)) * seconds)
        begins += seconds
    return times, rng.integers(100_000, 1_000_000, len(times)).tolist()


def open_client(address, workers):
    from distributed import Client

    client = Client(address, timeout=60)
    client.wait_for_workers(workers, timeout=120)
    return client


def drive(address, contender, seed, phases, folder, degrade_at=None):
    """Runs on the hub. A contender is "fogline", "dask", or the workers that Dask may use."""
    import fogline

    client, rows, futures = open_client(address, len(LINKS)), [], []
    executor = fogline.Executor(address, state=folder) if contender == "fogline" else None
    only = contender if isinstance(contender, list) else None

    def named(content, seconds):
        from distributed import get_worker

        time.sleep(seconds)
        return get_worker().name

    def on_dask(content, sent):
        future = client.submit(named, content, RUNTIME, pure=False, workers=only)
        rows.append((future.result(), sent, time.monotonic()))

    def note(future, sent):
        rows.append((future.result(), sent, time.monotonic()))

    rng, began = np.random.default_rng(0), time.monotonic()
    with ThreadPoolExecutor(400) as waiters:
        for arrival, size in zip(*arrivals(seed, phases), strict=True):
            content = rng.bytes(size)
            time.sleep(max(began + arrival - time.monotonic(), 0))
            if degrade_at and arrival > degrade_at:
                subprocess.run(set_rate("w1", LINKS[0] / 10).split(), check=True)
                degrade_at = None
            sent = time.monotonic()
            if executor:
                futures.append(waiters.submit(note, executor.submit(named, content, RUNTIME), sent))
            else:
                futures.append(waiters.submit(on_dask, content, sent))
    for future in futures:
        future.result()
    delays = [end - sent for _, sent, end in rows]
    found = {"mean": np.mean(delays), "p95": np.quantile(delays, 0.95), "awake": awake(rows)}
    if executor:
        executor.shutdown()
        replay = fogline.compare(Path(folder, "fleet.toml"), "adaptive", seeds=1)
        found["replay"] = replay.summary["mean_delay"][0]
    return found


def awake(rows):
    """Machine-seconds by the model's rule, from what the client saw, alike for every contender."""
    last, total, until = max(end for *_, end in rows), 0.0, {}
    for name, sent, end in sorted(rows, key=lambda row: row[1]):
        end = min(end + IDLE_TIMEOUT, last)
        total += max(end - max(sent, until.get(name, sent)), 0)
        until[name] = max(end, until.get(name, end))
    return total


def overheads(address, workers):
    """Runs on the hub: seconds for one task at a time, and tasks a second for many at once."""
    import fogline

    client, executor, best = open_client(address, workers), fogline.Executor(address), {}
    ways = {
        "dask": (lambda *task: client.submit(*task, pure=False), client.gather),
        "fogline": (executor.submit, wait),
    }
    for _ in range(3):
        for size, seconds, count in ((100, 0, 3000), (1_000_000, 0, 200), (10_000, 0.05, 400)):
            for name, (submit, gather) in ways.items():
                contents = [np.random.default_rng(n).bytes(size) for n in range(count)]
                began = time.perf_counter()
                for content in contents[:40]:
                    submit(work, content, seconds).result()
                each, began = (time.perf_counter() - began) / 40, time.perf_counter()
                gather([submit(work, content, seconds) for content in contents])
                rate = count / (time.perf_counter() - began)
                before = best.setdefault(f"{size:,} B, {seconds:g} s", {}).get(name, (9, 0))
                best[f"{size:,} B, {seconds:g} s"][name] = (
                    min(before[0], each),
                    max(before[1], rate),
                )
    return best


def memory(address, workers):
    """Runs on the hub: megabytes of this process and of the workers, every 2,000 tasks."""
    import psutil

    import fogline

    client, executor, found = open_client(address, workers), fogline.Executor(address), []
    for _ in range(5):
        for _ in range(100):
            wait([executor.submit(len, bytes(1_000_000)) for _ in range(20)])
        theirs = client.run(lambda: psutil.Process().memory_info().rss)
        found.append([psutil.Process().memory_info().rss / 1e6, sum(theirs.values()) / 1e6])
    return found


def decode(frame):
    time.sleep(0.05)
    return frame + frame[:100_000]


def detect(model, image):
    time.sleep(0.2)
    return image[: len(model) // 1000]


def track(found):
    time.sleep(0.02)
    return len(found)


def pipeline(address, workers, contender):
    """Runs on the hub: the seconds and the megabytes into the workers for 30 frames and a 20 MB model."""
    import psutil

    import fogline

    def moved():
        links = psutil.net_io_counters(pernic=True)
        return sum(each.bytes_sent for name, each in links.items() if name.startswith("to-")) / 1e6

    rng, client = np.random.default_rng(0), open_client(address, workers)
    model, frames = rng.bytes(20_000_000), [rng.bytes(800_000) for _ in range(30)]
    executor = fogline.Executor(address) if "fogline" in contender else None
    submit = executor.submit if executor else partial(client.submit, pure=False)
    began, before = time.perf_counter(), moved()
    if "share" in contender:
        model = executor.share(model)
    if "scatter" in contender:
        model = client.scatter(model, broadcast="broadcast" in contender, hash=False)
    futures = [submit(track, submit(detect, model, submit(decode, frame))) for frame in frames]
    assert [future.result() for future in futures] == [20_000] * 30
    return time.perf_counter() - began, moved() - before


def in_lab(job, links, **arguments):
    with Lab() as lab:
        if job == "drive":
            arguments["folder"] = str(lab.folder / "state")
        return lab.call(
            "hub",
            __file__,
            90 if job == "pipeline" else 900,
            job=job,
            address=lab.dask(links),
            **arguments,
        )


def side_by_side(title, contenders, **arguments):
    def run(number):
        time.sleep(8 * (number % AT_ONCE))  # so that no lab is timed while many others start
        return in_lab("drive", LINKS, contender=list(contenders.values())[number], **arguments)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = dict(zip(contenders, pool.map(run, range(len(contenders))), strict=True))
    rows = [
        [
            name,
            *(f"{each[key]:.2f}" if key in each else "" for key in ("mean", "p95", "replay")),
            f"{each['awake']:.0f}",
        ]
        for name, each in results.items()
    ]
    print_table(
        title, ["", "Mean delay (s)", "p95 (s)", "Replayed mean (s)", "Machine-seconds"], rows
    )


def main(parts):
    both = {"fogline": "fogline", "Dask": "dask"}
    names = [f"w{number}" for number in range(1, len(LINKS) + 1)]
    best = {f"Dask on its {count} best workers": names[:count] for count in (2, 3)}
    for seed in (21, 22, 23) if "uneven" in parts else ():
        side_by_side(f"Uneven links, seed {seed}", both | best, seed=seed, phases=[(150, 2)])
    if "changing" in parts:
        subsets = [names[:2], names[:3], names[1:3], names[1:4]]
        fixed = {f"Dask on {' '.join(each)}": each for each in subsets}
        phases = [(40, 0.7), (40, 1.5), (40, 2.5), (40, 1.5), (40, 0.7)]
        title = "A load that rises and falls; the best link drops to a tenth midway"
        side_by_side(title, both | fixed, seed=24, phases=phases, degrade_at=100)
    if "equal" in parts:
        found = in_lab("overheads", [None] * 2, workers=2)
        rows = [
            [
                task,
                *(f"{ways[name][0] * 1e3:.1f}" for name in ways),
                *(f"{ways[name][1]:,.0f}" for name in ways),
            ]
            for task, ways in found.items()
        ]
        headers = ["Task", "Dask (ms)", "fogline (ms)", "Dask (tasks/s)", "fogline (tasks/s)"]
        print_table("Equal, fast links", headers, rows)
    for links in ([100, 100], [100, 10]) if "pipeline" in parts else ():
        rows, rates = [], [rate * 1e6 for rate in links]
        for name in ("fogline", "fogline, share", "Dask, scatter", "Dask, scatter and broadcast"):
            found = [
                in_lab("pipeline", rates, workers=len(links), contender=name) for _ in range(ROUNDS)
            ]
            rows.append(
                [
                    name,
                    *(", ".join(f"{x:.1f}" for x in column) for column in zip(*found, strict=True)),
                ]
            )
        print_table(f"A pipeline, on links of {links} Mbit/s", ["", "Seconds", "MB moved"], rows)
    if "memory" in parts:
        found = in_lab("memory", [None] * 2, workers=2)
        rows = [[f"{2000 * n:,}", f"{a:.0f}", f"{b:.0f}"] for n, (a, b) in enumerate(found, 1)]
        print_table("Tasks of 1 MB", ["After", "Executor (MB)", "Workers (MB)"], rows)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("{"):
        given = json.loads(sys.argv[1])
        print(json.dumps(globals()[given.pop("job")](**given)))
    else:
        main(sys.argv[1:] or ["uneven", "changing", "equal", "memory", "pipeline"])
