"""The researcher's tools: a policy of one's own, and the environments."""

from functools import partial

from common import print_table, race, use_one_core

use_one_core()

import gymnasium
import numpy as np

import fogline
from fogline import kit

TASKS, STEPS, COPIES = 3_000_000, 15_000, 256


@fogline.placement_policy
def power_of_two(fleet, task):
    first, second = kit.two_machines(fleet, task)
    return second if fleet.tasks[second] < fleet.tasks[first] else first


@fogline.placement_policy
def least_connections(fleet, task):
    for machine in range(len(fleet.scores)):
        weight = fleet.slots[machine] * fleet.speed[machine]
        fleet.scores[machine] = (fleet.tasks[machine] + 1) / weight
    return kit.lowest(fleet, task)


def against_built_in(own):
    run = partial(
        fogline.compare, "offloading-paper", seeds=[7], set={"tasks.count": TASKS}, threads=1
    )
    name = own.name.replace("_", "-")
    assert run(own).runs.drop("policy").equals(run(name).runs.drop("policy"))
    rates = race({"own": (TASKS, partial(run, own)), "built in": (TASKS, partial(run, name))})
    return [
        name,
        *(f"{rate:,.0f}" for rate in rates.values()),
        f"{rates['built in'] / rates['own']:.2f}x",
    ]


def single(name):
    env = gymnasium.make(name)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=STEPS).tolist()

    def steps():
        env.reset(seed=7)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return STEPS, steps


def vector(name):
    envs = gymnasium.make_vec(name, COPIES)
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(1000, COPIES))
    envs.reset(seed=7)

    def steps():
        for row in actions:
            envs.step(row)

    return actions.size, steps


if __name__ == "__main__":
    rows = map(against_built_in, (power_of_two, least_connections))
    print_table("Tasks a second", ["", "one's own", "built in", "time, own ÷ built in"], rows)
    contenders = {"CartPole-v1": single("CartPole-v1")}
    for each in ("fogline/Placement-v0", "fogline/Lending-v0"):
        contenders |= {each: single(each), f"{each}, {COPIES} copies": vector(each)}
    rates = race(contenders)
    rows = [
        [name, f"{rate:,.0f}", f"{rate / rates['CartPole-v1']:.1f}x"]
        for name, rate in rates.items()
    ]
    print_table("Steps a second, through gymnasium.make", ["", "steps", "vs CartPole"], rows)
