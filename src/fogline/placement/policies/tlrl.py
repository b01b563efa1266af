"""Algorithm 2 of the offloading paper: a network picks a cluster, and a table a machine in it."""

import numpy as np

from fogline.compiled.structs import Floats, Ints, Struct
from fogline.learning.deep_q import DeepQ, act, reward
from fogline.placement.fleet import Fleet, Task
from fogline.placement.forecast import run_time, upload_time
from fogline.placement.policies.paper import (
    Observation,
    earn,
    epsilon,
    look,
    set_inputs,
    utilisation,
    weigh,
)
from fogline.placement.policies.tabular import Tables, choose_within, share_of_group


class Tlrl(Struct):
    observation: Observation
    deep: DeepQ
    tables: Tables
    cluster: int = 0  # of the latest task
    cluster_delay: float = 0.0


def cluster_edges(bandwidths: Floats, most: int) -> Ints:
    """One-dimensional k-means over bandwidths that fall: where each cluster starts, then the end."""
    values, distinct = -bandwidths, np.unique(-bandwidths)
    centres = np.array([part.mean() for part in np.array_split(distinct, min(most, len(distinct)))])
    for _ in range(300):
        inner = np.searchsorted(values, (centres[:-1] + centres[1:]) / 2)
        edges = np.unique([0, *inner, len(values)]).astype(np.int64)
        before, centres = centres, np.add.reduceat(values, edges[:-1]) / np.diff(edges)
        if np.array_equal(before, centres):
            break
    return edges


def choose(fleet: Fleet, task: Task, tlrl: Tlrl) -> int:
    observation, groups = tlrl.observation, tlrl.tables.groups
    look(observation, fleet, task)
    for number in range(len(groups)):
        group, wait, running = groups[number], np.inf, 0
        tlrl.deep.masks[task.pool, number] = False
        for place in range(group.first, group.last):
            wait, running = (
                min(wait, observation.waits[place]),
                running + observation.running[place],
            )
            tlrl.deep.masks[task.pool, number] |= observation.allowed[task.pool, place]
        set_inputs(observation, number, wait, running / group.slots)  # Eq 11 and 12
    number = act(
        tlrl.deep,
        observation.state,
        task.pool,
        observation.learns,
        epsilon(observation, fleet),
        fleet.chance,
    )
    group, wait = groups[number], np.inf
    for place in range(group.first, group.last):
        wait = min(wait, observation.waits[place])
    centre = observation.order[group.centre]
    service = run_time(fleet, centre, task) + upload_time(fleet, centre, task)
    tlrl.cluster, tlrl.cluster_delay = number, wait + service
    return choose_within(tlrl.tables, number, observation, fleet, task)


def placed(fleet: Fleet, task: Task, tlrl: Tlrl) -> None:
    observation, groups, second_layer = tlrl.observation, tlrl.tables.groups, 0.0
    for number in range(len(groups)):
        second_layer += groups[number].q / len(groups)
    earned = earn(observation, fleet, task, (tlrl.deep.q + second_layer) / 2)  # Eq 18
    if observation.learns and observation.own_reward.entry:
        reward(tlrl.deep, earned)
        groups[tlrl.cluster].reward = earned
    elif observation.learns:
        reward(tlrl.deep, weigh(observation, utilisation(fleet), tlrl.cluster_delay))  # Eq 14
        group = groups[tlrl.cluster]
        used = share_of_group(group, fleet, task.machine, 0)
        group.reward = weigh(observation, used, observation.delay)  # Eq 17
