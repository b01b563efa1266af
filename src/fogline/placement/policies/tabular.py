"""Q-learning over a group of machines: tlrl's second layer, and the paper's flat baseline."""

from fogline.compiled.functions import helper, routine
from fogline.compiled.structs import Row, Rows, Struct
from fogline.learning.choice import best_value, choose
from fogline.learning.q_table import UNSEEN, QTable, extend_key, find, move_towards, new_row
from fogline.placement.fleet import Fleet, Task
from fogline.placement.forecast import is_awake, predicted_delay
from fogline.placement.policies.paper import Observation, earn, epsilon, look, weigh


class Group(Row):
    """The machines at the places from `first` to before `last`, and its latest step."""

    first: int
    last: int
    centre: int  # the place whose bandwidth is nearest the group's mean
    slots: int
    row: int
    action: int
    reward: float
    q: float


class Tables(Struct):
    table: QTable  # for all groups; a state's key includes its group
    groups: Rows[Group]
    is_flat: bool  # one group of all machines, rewarded by Eq 10 and not Eq 17
    starts_at_reward: bool
    wait_bucket: float
    alpha: float
    gamma: float


@routine
def choose_within(
    tables: Tables, number: int, observation: Observation, fleet: Fleet, task: Task
) -> int:
    """Eq 15 and 16: a machine of one group. The group's last step is learned from on the way."""
    group, table = tables.groups[number], tables.table
    key = extend_key(0, number)
    for place in range(group.first, group.last):
        if observation.running[place] or observation.waits[place]:
            bucket = int(min(observation.waits[place] / tables.wait_bucket, 1e9))
            key = extend_key(extend_key(key, place << 32 | observation.running[place]), bucket)
    row = find(table, key)
    if row == UNSEEN:
        row = new_row(table, key, observation.learns)
        _start_row(tables, group, row, observation, fleet, task)
    values, allowed = table.values[row], observation.allowed[task.pool][group.first : group.last]
    if observation.learns and group.row != UNSEEN:
        goal = group.reward + tables.gamma * float(best_value(values, allowed))
        move_towards(table, group.row, group.action, goal, tables.alpha)  # Eq 5
    action = choose(values, allowed, epsilon(observation, fleet), fleet.chance)
    if observation.learns:
        group.row, group.action, group.q = row, action, values[action]
    machine = observation.order[group.first + action]
    observation.delay = predicted_delay(fleet, machine, task)
    return machine


@helper
def share_of_group(group: Group, fleet: Fleet, machine: int, more: int) -> float:
    """The utilisation in Eq 17: one machine's running tasks, over its cluster's slots."""
    return min(fleet.tasks[machine] + more, fleet.slots[machine]) / group.slots


@helper
def _start_row(
    tables: Tables, group: Group, row: int, observation: Observation, fleet: Fleet, task: Task
) -> None:
    """Each action starts at zero, or at the worth of earning its next reward for ever."""
    running = awake = 0
    for place in range(group.first, group.last):
        machine = observation.order[place]
        tables.table.values[row, place - group.first] = 0.0
        running += observation.running[place]
        awake += fleet.slots[machine] * is_awake(fleet, machine)
    for place in range(group.first, group.last if tables.starts_at_reward else 0):
        machine = observation.order[place]
        used = share_of_group(group, fleet, machine, 1)
        if tables.is_flat:
            woken = fleet.slots[machine] * (not is_awake(fleet, machine))
            used = (running + (observation.running[place] < fleet.slots[machine])) / (awake + woken)
        reward = weigh(observation, used, predicted_delay(fleet, machine, task))
        tables.table.values[row, place - group.first] = reward / (1 - tables.gamma)


class Flat(Struct):
    observation: Observation
    tables: Tables


def choose_flat(fleet: Fleet, task: Task, flat: Flat) -> int:
    look(flat.observation, fleet, task)
    return choose_within(flat.tables, 0, flat.observation, fleet, task)


def placed_flat(fleet: Fleet, task: Task, flat: Flat) -> None:
    group = flat.tables.groups[0]
    earned = earn(flat.observation, fleet, task, group.q)
    if flat.observation.learns:
        group.reward = earned
