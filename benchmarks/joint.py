"""From alarm to answer in the three joint cities, and how fast the joint simulator plays.

The peer is the same model in SimPy, with its rates and tasks ready-made.
"""

from common import print_table, race, use_one_core

use_one_core()

import numpy as np
import simpy

import fogline

PAIRS = [
    "none+least-allocated",
    "adaptive+least-allocated",
    "none+adaptive",
    "lowest-first+earliest-finish",
    "adaptive+earliest-finish",
    "q-learning+dqn",
    "q-learning+tlrl",
    "adaptive+adaptive",
]


def in_simpy(tasks, rates, machines, slots, bandwidth):
    """One fragment whose devices all stream, so each sends at its own rate; then round-robin."""
    env, delays, turn, rate = simpy.Environment(), [], iter(range(len(tasks))), {}
    uplinks = {name: simpy.PreemptiveResource(env) for _, name, _ in rates}
    links = [simpy.Resource(env) for _ in range(machines)]
    seats = [simpy.Resource(env, slots) for _ in range(machines)]

    def change():
        for time, name, new in rates:
            if time > env.now:
                yield env.timeout(time - env.now)
            rate[name] = new
            for user in uplinks[name].users:
                user.proc.interrupt()

    def task(arrival, name, size, runtime, is_urgent):
        left = 8 * size
        while left > 1e-3:
            with uplinks[name].request(priority=(not is_urgent, arrival)) as request:
                try:
                    began = None
                    yield request
                    began, pace = env.now, rate[name]
                    yield env.timeout(left / pace)
                except simpy.Interrupt:
                    pass
                left -= 0 if began is None else (env.now - began) * pace
        machine = next(turn) % machines
        with links[machine].request() as request:
            yield request
            yield env.timeout(8 * size / bandwidth)
        with seats[machine].request() as request:
            yield request
            yield env.timeout(runtime)
        delays.append(env.now - arrival)

    def arrive():
        for row in tasks:
            yield env.timeout(max(row[0] - env.now, 0))
            env.process(task(*row))

    env.process(change())
    env.process(arrive())
    env.run()
    return np.mean(delays)


def speed(count):
    scenario = {
        "machines": [{"count": 20, "slots": 4, "bandwidth": "100 Mbit/s"}],
        "devices": [
            {"count": 40, "rate": "8 Mbit/s", "floor": "4 Mbit/s", "streams": True, "sends": 1}
        ],
        "tasks": {
            "rate": "10/s",
            "count": count,
            "size": "1 MB",
            "runtime": {"exponential": "2 s"},
        },
        "emergencies": {"rate": "4/h", "duration": count / 10},
    }
    pair = "adaptive+round-robin"
    results = fogline.compare(scenario, pair, seeds=1, log=True).joint
    tasks = fogline.tasks(scenario).select("arrival", "device", "size", "runtime", "urgent").rows()
    given = (tasks, results.rate_log.select("time", "device", "rate").rows(), 20, 4, 100e6)
    assert abs(in_simpy(*given) / results.runs["mean_delay"][0] - 1) < 0.005
    ours, theirs = race(
        {
            "fogline": (count, lambda: fogline.compare(scenario, pair, seeds=1, threads=1)),
            "SimPy": (count, lambda: in_simpy(*given)),
        },
        rounds=3,
    ).values()
    return [f"{count:,}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0f}x"]


def answers(title, pairs, changes):
    columns = {
        city: fogline.compare(city, pairs, seeds=range(20, 30), set=changes)
        .summary.select("p95_answer", "machine_hours")
        .rows()
        for city in ("city", "farm", "motorway")
    }
    rows = [
        [pair, *("{:.1f} s, {:.1f} h".format(*column[n]) for column in columns.values())]
        for n, pair in enumerate(pairs)
    ]
    print_table(title, ["", *columns], rows)


answers("p95 answer, and machine-hours", PAIRS, {})
answers(
    "If no device streams", ["none+adaptive", "adaptive+adaptive"], {"devices.*.streams": False}
)
print_table(
    "Tasks a second", ["Tasks", "fogline", "SimPy", "Lead"], [speed(20_000), speed(200_000)]
)
