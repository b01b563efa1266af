"""Algorithm 2 of the offloading paper: a network picks a cluster, and a table a machine in it."""

import numpy as np

from fogline.compiled.structs import Floats, Ints, Struct
from fogline.learning.deep_q import DeepQ, act, reward
from fogline.placement.fleet import Fleet, Task
from fogline.placement.policies.paper import (
    Sight,
    earn,
    epsilon,
    look,
    set_inputs,
    utilisation,
    weigh,
)
from fogline.placement.policies.tabular import Tables, choose_within, share_of_group


class Tlrl(Struct):
    sight: Sight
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
    sight, groups = tlrl.sight, tlrl.tables.groups
    look(sight, fleet, task)
    for number in range(len(groups)):
        group, wait, running = groups[number], np.inf, 0
        tlrl.deep.masks[task.pool, number] = False
        for place in range(group.first, group.last):
            wait, running = min(wait, sight.waits[place]), running + sight.running[place]
            tlrl.deep.masks[task.pool, number] |= sight.allowed[task.pool, place]
        set_inputs(sight, number, wait, running / group.slots)  # Eq 11 and 12
    number = act(
        tlrl.deep, sight.state, task.pool, sight.learns, epsilon(sight, fleet), fleet.chance
    )
    group, wait = groups[number], np.inf
    for place in range(group.first, group.last):
        wait = min(wait, sight.waits[place])
    centre = sight.order[group.centre]
    service = task.estimate * fleet.slowness[centre] + task.size * fleet.seconds_per_byte[centre]
    tlrl.cluster, tlrl.cluster_delay = number, wait + service
    return choose_within(tlrl.tables, number, sight, fleet, task)


def placed(fleet: Fleet, task: Task, tlrl: Tlrl) -> None:
    sight, groups, second_layer = tlrl.sight, tlrl.tables.groups, 0.0
    for number in range(len(groups)):
        second_layer += groups[number].q / len(groups)
    earned = earn(sight, fleet, task, (tlrl.deep.q + second_layer) / 2)  # Eq 18
    if sight.learns and sight.own_reward.entry:
        reward(tlrl.deep, earned)
        groups[tlrl.cluster].reward = earned
    elif sight.learns:
        reward(tlrl.deep, weigh(sight, utilisation(fleet), tlrl.cluster_delay))  # Eq 14
        group = groups[tlrl.cluster]
        used = share_of_group(group, fleet, task.machine, 0)
        group.reward = weigh(sight, used, sight.delay)  # Eq 17
