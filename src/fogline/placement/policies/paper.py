"""What the offloading paper's learners share: how they see the fleet, and their reward.

They number machines from the fastest link down. A policy that was trained on one draw of a
fleet then still makes sense on another.
"""

import numpy as np

from fogline.compiled.callback import Callback
from fogline.compiled.functions import call, helper, routine
from fogline.compiled.structs import FlagGrid, Floats, Ints, Singles, Struct
from fogline.placement.fleet import Fleet, Task, may_take
from fogline.placement.forecast import crossing_time, least_delay, predicted_wait
from fogline.scenario.placement import Placement
from fogline.scenario.site import Site

_INSTANT = 1e-9  # no delay counts as less, so that 1/delay is finite

# Waits matter most, and must still count when they are longer than any seen in training, so they
# enter a network large and unsquashed. Counts of tasks enter small, or their noise reorders
# machines that are nearly equal.
_WAIT_GAIN, _RUNNING_GAIN, _LARGEST_INPUT = 5.0, 0.2, 1000.0


class Observation(Struct):
    """What one run sees of the fleet. What is learned lies elsewhere, so runs can share it."""

    learns: bool
    epsilon: float
    explores_until: int  # so many tasks; after them it is greedy, but may still learn
    beta: float
    order: Ints  # the machine at each place
    allowed: FlagGrid  # pool × place
    waits: Floats  # T_w, at each place
    running: Ints  # N_c
    state: Singles  # a network's input
    shortest: float = 0.0  # of the delays for the latest task, over the machines that may take it
    longest: float = 0.0
    own_reward: Callback  # the user's, in place of the paper's
    delay: float = 0.0  # predicted for the latest task
    typical_seconds_per_byte: float
    service: float = 0.0  # a typical upload and run, summed over the tasks seen
    seen: int = 0
    rewards: float = 0.0  # Eq 10, summed
    q: float = 0.0  # the Q values of its choices, summed; for tlrl, Eq 18


def new_observation(site: Site, settings: Placement, inputs: int) -> Observation:
    order = by_link(site)
    return Observation(
        own_reward=Callback(),
        learns=False,
        epsilon=settings.learning.epsilon,
        explores_until=0,
        beta=settings.beta,
        order=order,
        allowed=np.ascontiguousarray(site.pools[:, order]),
        waits=np.zeros(len(order)),
        running=np.zeros(len(order), np.int64),
        state=np.zeros(inputs, np.float32),
        typical_seconds_per_byte=float(np.median(8 / site.bandwidth)),
    )


def by_link(site: Site) -> Ints:
    return np.lexsort((-site.speed, -site.bandwidth)).astype(np.int64)


@routine
def look(observation: Observation, fleet: Fleet, task: Task) -> None:
    """Eq 9: each machine's wait, and how many tasks run on it."""
    shortest, longest = np.inf, 0.0
    for place in range(len(observation.order)):
        machine = observation.order[place]
        observation.waits[place] = predicted_wait(fleet, machine) + crossing_time(
            fleet, machine, task
        )
        observation.running[place] = min(fleet.tasks[machine], fleet.slots[machine])
        observation.allowed[task.pool, place] = may_take(fleet, machine, task)  # it may be down
        if observation.allowed[task.pool, place]:
            delay = least_delay(fleet, machine, task)
            shortest, longest = min(shortest, delay), max(longest, delay)
    observation.shortest, observation.longest = shortest, longest
    observation.service += task.estimate + task.size * observation.typical_seconds_per_byte
    observation.seen += 1


@helper
def set_inputs(observation: Observation, pair: int, wait: float, share_running: float) -> None:
    """A wait is measured in typical tasks, so the scenario's scale of time does not matter."""
    tasks = wait / (observation.service / observation.seen + _INSTANT)
    observation.state[2 * pair] = min(_WAIT_GAIN * tasks, _LARGEST_INPUT)
    observation.state[2 * pair + 1] = _RUNNING_GAIN * share_running


@helper
def epsilon(observation: Observation, fleet: Fleet) -> float:
    return observation.epsilon if fleet.placed < observation.explores_until else 0.0


@routine
def utilisation(fleet: Fleet) -> float:
    """Eq 1 and 2: the running tasks, over the slots of the machines that are awake."""
    running = awake = 0
    tasks, slots, sleeps_at, now = fleet.tasks, fleet.slots, fleet.sleeps_at, fleet.now
    for machine in range(len(slots)):
        running += min(tasks[machine], slots[machine])
        awake += slots[machine] & -int(now <= sleeps_at[machine])
    return running / max(awake, 1)


@helper
def blend(beta: float, used: float, delay: float, shortest: float, longest: float) -> float:
    """Eq 10, 14 and 17: β × utilisation + (1 − β) × Normal(1 / delay)."""
    least, greatest = 1 / max(longest, _INSTANT), 1 / max(shortest, _INSTANT)
    normal = (1 / max(delay, _INSTANT) - least) / (greatest - least) if greatest > least else 1.0
    return beta * used + (1 - beta) * min(max(normal, 0.0), 1.0)


@helper
def weigh(observation: Observation, used: float, delay: float) -> float:
    return blend(observation.beta, used, delay, observation.shortest, observation.longest)


@helper
def earn(observation: Observation, fleet: Fleet, task: Task, q: float) -> float:
    """Eq 10, or the user's own reward, once the task is placed."""
    own = observation.own_reward
    if own.entry:
        own.argument = observation.delay
        call(own.entry, (fleet, task, own))
    reward = own.result if own.entry else weigh(observation, utilisation(fleet), observation.delay)
    observation.rewards += reward
    observation.q += q
    return reward
