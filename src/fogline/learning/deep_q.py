"""Deep Q-learning with experience replay and a target network.

The equation numbers are those of the offloading paper. Each step is `act` and then `reward`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fogline.compiled.chance import Chance, below
from fogline.compiled.functions import helper, routine
from fogline.compiled.lanes import padded
from fogline.compiled.structs import FlagGrid, Ints, Row, Rows, Singles, Struct, rows
from fogline.learning.backpropagation import Trainer, new_trainer, train_step
from fogline.learning.choice import best_value, choose
from fogline.learning.optimiser import new_optimiser
from fogline.learning.perceptron import (
    Perceptron,
    Sparse,
    forward,
    new_perceptron,
    new_sparse,
    outputs,
    prefetch_input,
    store_input,
)


@dataclass(frozen=True)
class Options:
    alpha: float
    gamma: float
    optimiser: str
    step_size: float
    step_half_life: float
    batch: int
    update_every: int
    replay: int
    sync_every: int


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
    trainer: Trainer
    drawn: Ints  # the rows of the latest batch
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
    net = new_perceptron(widths, options.batch, rng)
    optimiser = new_optimiser(
        options.optimiser, options.step_size, options.step_half_life, len(net.weights)
    )
    return DeepQ(
        net=net,
        target=padded(net.weights),
        trainer=new_trainer(net, optimiser),
        drawn=np.zeros(options.batch, np.int64),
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
def act(
    agent: DeepQ, state: Singles, mask: int, learns: bool, epsilon: float, chance: Chance
) -> int:
    """Choose an action for a state. If the agent `learns`, it first learns from its memory."""
    row = agent.steps % len(agent.moments) if learns else len(agent.moments)
    store_input(agent.states, row, state)
    if learns:
        agent.moments[row].mask, agent.moments[row].valued_at = mask, -1
        if agent.steps >= agent.batch and agent.steps % agent.update_every == 0:
            _replay(agent, chance)
    agent.net.samples[0] = row
    forward(agent.net, agent.net.weights, agent.states, 1, True)
    action = choose(outputs(agent.net, 0), agent.masks[mask], epsilon, chance)
    agent.q = outputs(agent.net, 0)[action] + agent.mean_reward / (1 - agent.gamma)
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
    net, trainer, room = agent.net, agent.trainer, len(agent.moments)
    latest = (agent.steps - 1) % room
    for sample in range(agent.batch):
        row = latest - below(chance, min(agent.steps, room - 1))
        agent.drawn[sample] = row = row + room * (row < 0)
        prefetch_input(agent.states, row)
    _value_next_states(agent)
    for sample in range(agent.batch):
        row = net.samples[sample] = agent.drawn[sample]
        moment, future = agent.moments[row], agent.moments[_after(agent, row)].value
        # The network learns Q less its constant part, which would drown the gaps between actions.
        trainer.goals[sample] = moment.reward - agent.mean_reward + agent.gamma * future
        trainer.actions[sample] = moment.action
    # Eq 5 moves Q by α of the way to its goal, so α scales the gradient of Eq 7 and 8.
    train_step(trainer, agent.states, agent.alpha / agent.batch)
    if trainer.optimiser.steps % agent.sync_every == 0:
        agent.syncs += 1
        for at in range(len(agent.target)):
            agent.target[at] = net.weights[at]


@helper
def _value_next_states(agent: DeepQ) -> None:
    net, count = agent.net, 0
    for sample in range(agent.batch):
        row = net.samples[count] = _after(agent, agent.drawn[sample])
        if agent.moments[row].valued_at != agent.syncs:
            prefetch_input(agent.states, row)
            count += 1
    forward(net, agent.target, agent.states, count, True)
    for sample in range(count):
        moment = agent.moments[net.samples[sample]]
        moment.value = float(best_value(outputs(net, sample), agent.masks[moment.mask]))
        moment.valued_at = agent.syncs


@helper
def _after(agent: DeepQ, row: int) -> int:
    return row + 1 if row + 1 < len(agent.moments) else 0
