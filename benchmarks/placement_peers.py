"""The paper's placement model as a careful user would write it, in SimPy and in plain Python.

Both are written for this one scenario (reserved links, no boot, exact run times), so they skip
everything that fogline does for other scenarios. Both measure what fogline does.
"""

import heapq
import random

import numpy as np
import simpy


def chooser(policy, site):
    """Gives choose(now, size, runtime). The scan uses NumPy, which beats a Python loop here."""
    count = len(site.names)
    if policy == "random":
        draw = random.Random(0).random
        return lambda now, size, runtime: int(draw() * count)

    per_byte = 8 / site.bandwidth
    per_byte_list = per_byte.tolist()
    plans = [[0.0] * slots for slots in site.slots]
    free, scores, uploads = np.zeros(count), np.zeros(count), {}

    def earliest_finish(now, size, runtime):
        if size not in uploads:
            uploads[size] = size * per_byte
        np.maximum(free, now, out=scores)
        machine = int(np.add(scores, uploads[size], out=scores).argmin())
        plan = plans[machine]
        heapq.heapreplace(plan, max(plan[0], now) + size * per_byte_list[machine] + runtime)
        free[machine] = plan[0]
        return machine

    return earliest_finish


class Meter:
    def __init__(self, site):
        count = len(site.names)
        self.site, self.timeout = site, float(site.idle_timeout[0])
        self.tasks, self.woke, self.sleeps = [0] * count, [0.0] * count, [0.0] * count
        self.delays, self.awake, self.held, self.last = [], 0.0, 0.0, 0.0

    def arrive(self, machine, now):
        if not self.tasks[machine] and now > self.sleeps[machine]:
            self.awake += self.sleeps[machine] - self.woke[machine]
            self.woke[machine] = now
        self.tasks[machine] += 1

    def finish(self, machine, now, arrival, held):
        self.tasks[machine] -= 1
        self.sleeps[machine] = now + self.timeout
        self.delays.append(now - arrival)
        self.held += held
        self.last = now

    def figures(self):
        awake = self.awake + (np.minimum(self.sleeps, self.last) - self.woke).sum()
        delays = np.array(self.delays)
        return {
            "mean_delay": delays.mean(),
            "p95_delay": np.quantile(delays, 0.95),
            "utilisation": self.held / awake / self.site.slots[0],
            "machine_hours": awake / 3600,
        }


def in_simpy(policy, site, tasks):
    env, meter, choose = simpy.Environment(), Meter(site), chooser(policy, site)
    machines = [simpy.Resource(env, slots) for slots in site.slots.tolist()]
    per_byte = (8 / site.bandwidth).tolist()

    def task(machine, arrival, held):
        with machines[machine].request() as slot:
            yield slot
            yield env.timeout(held)
        meter.finish(machine, env.now, arrival, held)

    def source():
        for arrival, size, runtime in tasks:
            yield env.timeout(max(arrival - env.now, 0.0))
            machine = choose(arrival, size, runtime)
            meter.arrive(machine, arrival)
            env.process(task(machine, arrival, size * per_byte[machine] + runtime))

    env.process(source())
    env.run()
    return meter.figures()


def in_plain_python(policy, site, tasks):
    meter, choose, ends = Meter(site), chooser(policy, site), []
    slots = [[0.0] * count for count in site.slots]
    per_byte = (8 / site.bandwidth).tolist()
    for arrival, size, runtime in tasks:
        while ends and ends[0][0] <= arrival:
            now, machine, since, held = heapq.heappop(ends)
            meter.finish(machine, now, since, held)
        machine = choose(arrival, size, runtime)
        meter.arrive(machine, arrival)
        held = size * per_byte[machine] + runtime
        end = max(slots[machine][0], arrival) + held
        heapq.heapreplace(slots[machine], end)
        heapq.heappush(ends, (end, machine, arrival, held))
    for now, machine, since, held in sorted(ends):
        meter.finish(machine, now, since, held)
    return meter.figures()
