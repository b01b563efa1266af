"""Deep Q-learning with experience replay and a target network.

The equation numbers are those of the offloading paper. Each step is `act` and then `reward`.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fogline.compiled.chance import Chance, below
from fogline.compiled.functions import helper, routine
from fogline.compiled.lanes import padded
from fogline.compiled.structs import FlagGrid, Row, Rows, Singles, Struct, rows
from fogline.learning.choice import best_value, choose
from fogline.learning.optimiser import Optimiser, new_optimiser, step
from fogline.learning.perceptron import (
    Perceptron,
    Sparse,
    descend,
    forward,
    keep_positive,
    new_perceptron,
    new_sparse,
    outputs,
)


class Options(Protocol):
    @property
    def alpha(self) -> float: ...
    @property
    def gamma(self) -> float: ...
    @property
    def optimiser(self) -> str: ...
    @property
    def step_size(self) -> float: ...
    @property
    def step_half_life(self) -> float: ...
    @property
    def batch(self) -> int: ...
    @property
    def update_every(self) -> int: ...
    @property
    def replay(self) -> int: ...
    @property
    def sync_every(self) -> int: ...


class Moment(Row):
    """One step in the replay memory. The state that followed it is the next step's."""

    mask: int  # which actions were allowed
    action: int
    reward: float
    value: float  # the target network's best Q for this state, kept until that network changes
    valued_at: int  # the sync at which it was worked out


class DeepQ(Struct):
    net: Perceptron
    target: Singles
    optimiser: Optimiser
    masks: FlagGrid
    states: Sparse  # a ring, then one spare row for a state that is not to be remembered
    moments: Rows[Moment]
    steps: int = 0
    syncs: int = 0
    mean_reward: float = 0.0
    q: float = 0.0  # of the latest action
    alpha: float
    gamma: float
    batch: int
    update_every: int
    sync_every: int


def new_deep_q(
    widths: Sequence[int], masks: FlagGrid, options: Options, rng: np.random.Generator
) -> DeepQ:
    net = new_perceptron(widths, rng)
    return DeepQ(
        net=net,
        target=padded(net.weights),
        optimiser=new_optimiser(options.optimiser, options.step_size, options.step_half_life, len(net.weights)),
        masks=np.ascontiguousarray(masks),
        states=new_sparse(options.replay + 2, widths[0]),
        moments=rows(Moment, options.replay + 1),
        alpha=options.alpha,
        gamma=options.gamma,
        batch=options.batch,
        update_every=options.update_every,
        sync_every=options.sync_every,
    )


@routine
def act(agent: DeepQ, state: Singles, mask: int, learns: bool, epsilon: float, chance: Chance) -> int:
    """Choose an action for a state. If the agent `learns`, it first learns from its memory."""
    row = agent.steps % len(agent.moments) if learns else len(agent.moments)
    keep_positive(agent.states, row, state, len(state))
    if learns:
        agent.moments[row].mask, agent.moments[row].valued_at = mask, -1
        if agent.steps >= agent.batch and agent.steps % agent.update_every == 0:
            _replay(agent, chance)
    forward(agent.net, agent.net.weights, agent.states, row, True)
    action = choose(outputs(agent.net), agent.masks[mask], epsilon, chance)
    agent.q = outputs(agent.net)[action] + agent.mean_reward / (1 - agent.gamma)
    if learns:
        agent.moments[row].action = action
    return action


@helper
def reward(agent: DeepQ, amount: float) -> None:
    """Finish a step of an agent that learns."""
    agent.moments[agent.steps % len(agent.moments)].reward = amount
    agent.steps += 1
    agent.mean_reward += (amount - agent.mean_reward) / agent.steps


@helper
def _replay(agent: DeepQ, chance: Chance) -> None:
    room = len(agent.moments)
    for _ in range(agent.batch):
        row = (agent.steps - 1 - below(chance, min(agent.steps, room - 1))) % room
        moment = agent.moments[row]
        # The network learns Q less its constant part, which would drown the gaps between actions.
        goal = moment.reward - agent.mean_reward + agent.gamma * _value(agent, (row + 1) % room)
        # Eq 5 moves Q by α of the way to this goal, so α scales the gradient of Eq 7 and 8.
        descend(agent.net, agent.states, row, moment.action, goal, agent.alpha / agent.batch)
    step(agent.optimiser, agent.net.weights, agent.net.gradient)
    if agent.optimiser.steps % agent.sync_every == 0:
        agent.syncs += 1
        for at in range(len(agent.target)):
            agent.target[at] = agent.net.weights[at]


@helper
def _value(agent: DeepQ, row: int) -> float:
    moment = agent.moments[row]
    if moment.valued_at != agent.syncs:
        forward(agent.net, agent.target, agent.states, row, True)
        moment.value = float(best_value(outputs(agent.net), agent.masks[moment.mask]))
        moment.valued_at = agent.syncs
    return moment.value
