"""Plays placed tasks in SimGrid, and prints when each answer is home. It runs under Debian's own Python.

Its input is JSON: links by name with their bit/s, machines by name with their speed and slots, and tasks, each
with its arrival, machine and run time, and for its input and its answer the bytes, the latency and the links.
SimGrid's own latencies favour short round trips, so each transfer sleeps for its latency first.
"""

import json
import sys

import simgrid
from simgrid_engine import engine, zone

given = json.load(sys.stdin)
links = {
    name: zone.create_link(name, rate / 8).set_latency(0.0).seal()
    for name, rate in given["links"].items()
}
hosts, routes, finishes = {}, {}, [None] * len(given["tasks"])
for name, (speed, slots) in given["machines"].items():
    hosts[name] = zone.create_host(name, speed)
    hosts[name].core_count = slots
    hosts[name].seal()
for task in given["tasks"]:
    for _, _, names in (task["input"], task["answer"]):
        if (key := tuple(names)) not in routes:
            ends = routes[key] = [
                zone.create_host(f"end-{len(routes)}-{n}", 1.0).seal() for n in range(2)
            ]
            crossed = [simgrid.LinkInRoute(links[name]) for name in names]
            zone.add_route(ends[0].netpoint, ends[1].netpoint, None, None, crossed, False)
zone.seal()


def cross(size, latency, names):
    simgrid.this_actor.sleep_for(latency)
    if size:
        simgrid.Comm.sendto(*routes[tuple(names)], size)


def live(number, task):
    simgrid.this_actor.sleep_until(task["arrival"])
    cross(*task["input"])
    simgrid.this_actor.execute(task["runtime"])
    cross(*task["answer"])
    finishes[number] = simgrid.Engine.clock


for number, task in enumerate(given["tasks"]):
    simgrid.Actor.create("task", hosts[task["machine"]], live, number, task)
engine.run()
print(json.dumps(finishes), flush=True)
