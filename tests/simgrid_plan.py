"""Plays a workflow's fixed plan in SimGrid, and prints when each step ends. It runs under Debian's own Python.

Its input is JSON: the steps in order, each one's machine by number, and the machines' speeds and bytes a
second. A machine runs its steps in order, and each file is a transfer of its own. The whole is named "".
"""

import json
import sys

import simgrid
from simgrid_engine import engine, zone

given = json.load(sys.stdin)
source = zone.create_host("source", 1.0).seal()
hosts = [zone.create_host(f"m{n}", speed).seal() for n, speed in enumerate(given["speeds"])]
into, out_of = (
    [
        simgrid.LinkInRoute(zone.create_link(f"{way}{n}", rate).set_latency(0.0).seal())
        for n, rate in enumerate(given["rates"])
    ]
    for way in ("in", "out")
)
for n, host in enumerate(hosts):
    zone.add_route(source.netpoint, host.netpoint, None, None, [into[n]], False)
    zone.add_route(host.netpoint, source.netpoint, None, None, [out_of[n]], False)
    for m, other in enumerate(hosts):
        if m != n:
            zone.add_route(host.netpoint, other.netpoint, None, None, [out_of[n], into[m]], False)
zone.seal()
steps, finishes = {step["name"]: step for step in given["steps"]}, {"": 0.0}
host_of = {name: hosts[number] for name, number in given["plan"].items()} | {"": source}
arrived = {name: simgrid.Semaphore(0) for name in host_of}


def send(maker, reader, size):
    if host_of[maker].name != host_of[reader].name:
        simgrid.Comm.sendto(host_of[maker], host_of[reader], round(size))
    arrived[reader].release()
    finishes[""] = simgrid.Engine.clock


def work(host):
    for name, step in steps.items():
        if host_of[name].name == host.name:
            for _ in range(len(step["after"]) + ("size" in step)):
                arrived[name].acquire()
            simgrid.this_actor.execute(step["runtime"])
            finishes[name] = finishes[""] = simgrid.Engine.clock
            readers = {reader: each["after"].get(name) for reader, each in steps.items()}
            for reader, size in (readers | {"": step.get("result_size")}).items():
                if size:
                    simgrid.Actor.create("file", host, send, name, reader, size)


for name, step in steps.items():
    if "size" in step:
        simgrid.Actor.create("file", source, send, "", name, step["size"])
for host in hosts:
    simgrid.Actor.create("machine", host, work, host)
engine.run()
print(json.dumps(finishes), flush=True)
