"""Algorithm 1 of the offloading paper: one deep Q-network over all the machines."""

from fogline.compiled.structs import Struct
from fogline.learning.deep_q import DeepQ, act, reward
from fogline.placement.fleet import Fleet, Task
from fogline.placement.forecast import predicted_delay
from fogline.placement.policies.paper import Sight, earn, epsilon, look, set_inputs


class Dqn(Struct):
    sight: Sight
    deep: DeepQ


def choose(fleet: Fleet, task: Task, dqn: Dqn) -> int:
    sight = dqn.sight
    look(sight, fleet, task)
    for place in range(len(sight.order)):
        slots = fleet.slots[sight.order[place]]
        dqn.deep.masks[task.pool, place] = sight.allowed[task.pool, place]
        set_inputs(sight, place, sight.waits[place], sight.running[place] / slots)
    place = act(dqn.deep, sight.state, task.pool, sight.learns, epsilon(sight, fleet), fleet.chance)
    sight.delay = predicted_delay(fleet, sight.order[place], task)
    return sight.order[place]


def placed(fleet: Fleet, task: Task, dqn: Dqn) -> None:
    earned = earn(dqn.sight, fleet, task, dqn.deep.q)
    if dqn.sight.learns:
        reward(dqn.deep, earned)
