"""The placement model in SimPy, written from its definition and sharing no code with fogline."""

import simpy


class Machine:
    def __init__(self, env, slots, speed, bandwidth, boot, always_on, link, idle_timeout):
        self.env, self.speed, self.bandwidth, self.boot = env, speed, bandwidth, boot
        self.slots, self.link = simpy.Resource(env, slots), simpy.Resource(env, 1)
        self.is_reserved, self.always_on, self.idle_timeout = (
            link == "reserved",
            always_on,
            idle_timeout,
        )
        self.tasks, self.idle_since, self.held = 0, None, 0.0
        self.spells = [[0.0, float("inf")]] if always_on else []
        self.up = env.timeout(0)

    def serve(self, size, runtime, record):
        env = self.env
        is_asleep = not self.spells or env.now > self.spells[-1][1]
        if is_asleep:
            self.spells.append([env.now, None])
            self.up = env.timeout(self.boot)
        self.spells[-1][1] = float("inf")
        self.tasks += 1
        upload, up = size * 8 / self.bandwidth, self.up
        if not self.is_reserved:
            with self.link.request() as turn:
                yield turn & up
                yield env.timeout(upload)
        with self.slots.request() as slot:
            yield slot & up
            held_from = env.now
            if self.is_reserved:
                yield env.timeout(upload)
            record["start"] = env.now
            yield env.timeout(runtime / self.speed)
        record["finish"] = env.now
        self.held += env.now - held_from
        self.tasks -= 1
        if not self.tasks and not self.always_on:
            self.spells[-1][1] = env.now + self.idle_timeout


def replay(machines, tasks, choices, link, idle_timeout):
    """Each task's start and finish when it goes to its chosen machine, and the fleet's figures."""
    env = simpy.Environment()
    fleet = {
        name: Machine(env, **figures, link=link, idle_timeout=idle_timeout)
        for name, figures in machines.items()
    }
    records = [{} for _ in tasks]

    def source():
        for (arrival, runtime, size), choice, record in zip(tasks, choices, records, strict=True):
            yield env.timeout(max(arrival - env.now, 0))
            env.process(fleet[choice].serve(size, runtime, record))

    env.process(source())
    env.run()
    last = max(record["finish"] for record in records)
    awake = {m: sum(min(end, last) - start for start, end in m.spells) for m in fleet.values()}
    available = sum(seconds * m.slots.capacity for m, seconds in awake.items())
    used = sum(m.held for m in awake) / available if available else 0.0
    return records, {"machine_hours": sum(awake.values()) / 3600, "utilisation": used}
