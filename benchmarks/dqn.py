"""Training steps a second of the paper's DQN: fogline against Stable-Baselines3 and JAX.

All three train 200-114-36-100 with Adam, on a batch of 32, once a step. fogline also simulates
the fleet. The peers only replay recorded states, so they pay nothing for an environment.

Needs: pip install stable-baselines3 jax optax
"""

from common import print_table, race, use_one_core

use_one_core()

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
from stable_baselines3 import DQN

import fogline
from fogline.scenario.inputs import read_inputs
from fogline.scenario.loading import load_scenario
from fogline.study.placement import PlacementStudy

WIDTHS, BATCH, REPLAY, SYNC, STEPS = (200, 114, 36, 100), 32, 4000, 500, 20_000
RNG = np.random.default_rng(0)
STATES = (RNG.random((REPLAY, 200)) * (RNG.random((REPLAY, 200)) < 0.1)).astype(np.float32)
REWARDS = RNG.random(100).astype(np.float32)


class Recorded(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (200,))
    action_space = gymnasium.spaces.Discrete(100)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return STATES[0], {}

    def step(self, action):
        self.steps += 1
        return STATES[self.steps % REPLAY], float(REWARDS[action]), False, False, {}


def with_stable_baselines(steps):
    options = {"buffer_size": REPLAY, "learning_starts": BATCH, "batch_size": BATCH, "gamma": 0.8}
    options |= {"train_freq": 1, "target_update_interval": SYNC, "device": "cpu"}
    options |= {"exploration_initial_eps": 0.6, "exploration_final_eps": 0.6}
    DQN("MlpPolicy", Recorded(), policy_kwargs={"net_arch": [114, 36]}, **options).learn(steps)


def q_values(layers, x):
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


@jax.jit
def with_jax(key):
    adam, states, rewards = optax.adam(1e-3), jnp.asarray(STATES), jnp.asarray(REWARDS)
    keys = jax.random.split(key, 6)
    layers = [
        (jax.random.uniform(k, (m, n), minval=-1) / m**0.5, jnp.zeros(n))
        for k, m, n in zip(keys, WIDTHS, WIDTHS[1:], strict=False)
    ]
    # Drawing every random number beforehand is faster than splitting a key at each step.
    draws = (
        jnp.arange(STEPS),
        jax.random.uniform(keys[3], (STEPS,)) < 0.6,
        jax.random.randint(keys[4], (STEPS,), 0, 100),
        jax.random.randint(keys[5], (STEPS, BATCH), 0, REPLAY - 1),
    )

    def loss(layers, target, rows, taken):
        goal = rewards[taken] + 0.8 * q_values(target, states[rows + 1]).max(axis=1)
        return jnp.mean((q_values(layers, states[rows])[jnp.arange(BATCH), taken] - goal) ** 2)

    def step(carry, draw):
        (layers, target, moments, actions), (n, explores, anywhere, rows) = carry, draw
        action = jnp.where(explores, anywhere, q_values(layers, states[n % REPLAY]).argmax())
        actions = actions.at[n % REPLAY].set(action)
        change, moments = adam.update(jax.grad(loss)(layers, target, rows, actions[rows]), moments)
        layers = optax.apply_updates(layers, change)
        target = jax.lax.cond(n % SYNC == 0, lambda: layers, lambda: target)
        return (layers, target, moments, actions), None

    start = (layers, layers, adam.init(layers), jnp.zeros(REPLAY, jnp.int32))
    return jax.lax.scan(step, start, draws)[0][0]


if __name__ == "__main__":
    study = PlacementStudy(read_inputs(load_scenario("offloading-paper")))
    rates = race(
        {
            "fogline": (STEPS, lambda: study.train("dqn", study.truth(7), 7, id, checks=False)),
            "fogline train, with its 100 greedy checks": (
                STEPS,
                lambda: fogline.train("offloading-paper", "dqn", seed=7),
            ),
            "JAX, lax.scan": (STEPS, lambda: jax.block_until_ready(with_jax(jax.random.key(0)))),
            "Stable-Baselines3": (2000, lambda: with_stable_baselines(2000)),
        },
        rounds=4,
    )
    rows = [
        [name, f"{rate:,.0f}", f"{rates['fogline'] / rate:.1f}x"] for name, rate in rates.items()
    ]
    print_table("DQN training, on one core", ["", "steps a second", "fogline's lead"], rows)
