import numba
import numpy as np
import pytest

from fogline.compiled.chance import Chance
from fogline.learning.deep_q import Options, act, new_deep_q, reward


@numba.njit
def walk(agent, chance, steps, learns, epsilon, state):
    """Action 1 moves along three cells and pays 1 at the last. Action 0 restarts, and pays 0.1."""
    cell, taken = 0, 0
    for _ in range(steps):
        for at in range(3):
            state[at] = at == cell
        action = act(agent, state, 0, learns, epsilon, chance)
        taken += action
        if learns:
            reward(agent, 0.1 if action == 0 else 1.0 * (cell == 2))
        cell = (cell + 1) % 3 if action else 0
    return taken


def test_finds_the_values_of_a_chain_whose_reward_comes_late():
    options = Options(
        0.3, 0.8, "adam", 0.003, 2000, batch=16, update_every=1, replay=500, sync_every=50
    )
    masks = np.array([[True, True, False]])
    agent = new_deep_q([3, 16, 16, 3], masks, options, np.random.default_rng(0))
    chance, state = Chance(counter=1), np.zeros(3, np.float32)
    walk(agent, chance, 6000, True, 0.6, state)
    assert walk(agent, chance, 30, False, 0.0, state) == 30
    for cell in range(3):
        walk(agent, chance, cell + 1, False, 0.0, state)
        assert agent.q == pytest.approx(0.8 ** (2 - cell) / (1 - 0.8**3), rel=0.03)
