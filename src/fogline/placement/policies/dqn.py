"""Algorithm 1 of the offloading paper: one deep Q-network over all the machines."""

from fogline.compiled.structs import Struct
from fogline.learning.deep_q import DeepQ, act, reward
from fogline.placement.fleet import Fleet, Task
from fogline.placement.forecast import predicted_delay
from fogline.placement.policies.paper import Observation, earn, epsilon, look, set_inputs


class Dqn(Struct):
    observation: Observation
    deep: DeepQ


def choose(fleet: Fleet, task: Task, dqn: Dqn) -> int:
    observation = dqn.observation
    look(observation, fleet, task)
    for place in range(len(observation.order)):
        slots = fleet.slots[observation.order[place]]
        dqn.deep.masks[task.pool, place] = observation.allowed[task.pool, place]
        set_inputs(observation, place, observation.waits[place], observation.running[place] / slots)
    place = act(
        dqn.deep,
        observation.state,
        task.pool,
        observation.learns,
        epsilon(observation, fleet),
        fleet.chance,
    )
    observation.delay = predicted_delay(fleet, observation.order[place], task)
    return observation.order[place]


def placed(fleet: Fleet, task: Task, dqn: Dqn) -> None:
    earned = earn(dqn.observation, fleet, task, dqn.deep.q)
    if dqn.observation.learns:
        reward(dqn.deep, earned)
