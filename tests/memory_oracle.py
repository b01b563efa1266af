"""Machines with memory, assets and sleep, in SimPy. It shares no code with fogline.

Each task is told its machine. Gives each one's start, finish, and whether it began a load.
"""

import simpy


class Machine:
    def __init__(self, env, assets, idle_timeout, slots, speed, bandwidth, memory, boot):
        self.env, self.assets, self.idle_timeout = env, assets, idle_timeout
        self.slots, self.speed, self.bandwidth, self.boot = slots, speed, bandwidth, boot
        self.free_slots, self.free_memory, self.link = slots, memory, simpy.Resource(env)
        self.loaded, self.users, self.queue = {}, {}, []  # `loaded` has the longest idle first
        self.tasks, self.idle_since, self.up = 0, None, None

    def serve(self, size, runtime, asset, slots, memory):
        env = self.env
        if not self.tasks and (
            self.idle_since is None or env.now > self.idle_since + self.idle_timeout
        ):
            for each in list(self.loaded):
                self.evict(each)
            self.up = env.timeout(self.boot)
        self.tasks += 1
        if not self.up.processed:
            yield self.up
        with self.link.request() as turn:
            yield turn
            yield env.timeout(8 * size / self.bandwidth)
        self.queue.append((admitted := env.event(), asset, slots, memory))
        self.admit()
        is_cold = yield admitted
        if asset and not self.loaded[asset].processed:
            yield self.loaded[asset]
        start = env.now
        yield env.timeout(runtime / self.speed)
        self.free_slots, self.free_memory = self.free_slots + slots, self.free_memory + memory
        if asset:
            self.users[asset] -= 1
            self.loaded[asset] = self.loaded.pop(asset)
        self.tasks, self.idle_since = self.tasks - 1, env.now
        self.admit()
        return start, env.now, is_cold

    def admit(self):
        while self.queue:
            admitted, asset, slots, memory = self.queue[0]
            is_cold = bool(asset) and asset not in self.loaded
            needed = memory + (self.assets[asset][0] if is_cold else 0)
            idle = [each for each in self.loaded if each != asset and not self.users[each]]
            if slots > self.free_slots or needed > self.free_memory + sum(
                self.assets[each][0] for each in idle
            ):
                return
            while needed > self.free_memory:
                self.evict(idle.pop(0))
            self.free_slots, self.free_memory = self.free_slots - slots, self.free_memory - needed
            if is_cold:
                self.loaded[asset] = self.env.timeout(self.assets[asset][1])
            if asset:
                self.users[asset] = self.users.get(asset, 0) + 1
            self.queue.pop(0)
            admitted.succeed(is_cold)

    def evict(self, asset):
        del self.loaded[asset]
        self.free_memory += self.assets[asset][0]


def play(machines, assets, idle_timeout, tasks):
    """`assets` maps a name to its memory and load time. A task is its arrival, machine and needs."""
    env, served = simpy.Environment(), []
    fleet = [Machine(env, assets, idle_timeout, **each) for each in machines]

    def arrive():
        for arrival, machine, *needs in tasks:
            yield env.timeout(max(arrival - env.now, 0))
            served.append(env.process(fleet[machine].serve(*needs)))

    env.process(arrive())
    env.run()
    return [each.value for each in served]
