"""A small agent on the vector environment: one linear score for every machine, by REINFORCE."""

import gymnasium
import numpy as np

import fogline

COPIES, FEATURES = 64, 6
envs = gymnasium.make_vec("fogline/Placement-v0", COPIES, scenario="city", observation="rich")
rng, weights = np.random.default_rng(0), np.zeros(FEATURES)

seen, info = envs.reset(seed=1000)  # seeds that `compare` will not use
for _ in range(1500):
    features = seen.reshape(COPIES, -1, FEATURES)
    scores = np.where(info["action_mask"], features @ weights, -np.inf)
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    actions = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    seen, rewards, _, _, info = envs.step(actions)
    surprise = features[range(COPIES), actions] - (chances[..., None] * features).sum(axis=1)
    weights += 3 * (rewards - rewards.mean()) @ surprise / COPIES


def act(seen, mask):
    return np.where(mask, seen.reshape(-1, FEATURES) @ weights, -np.inf).argmax()


agent = fogline.agent_policy(act, "reinforce", observation="rich")
result = fogline.compare("city", [agent, "random", "earliest-finish"], seeds=3)
print(result)
agent_delay, random_delay, _ = result.placement.summary["mean_delay"]
assert agent_delay < random_delay, "the agent should have learned something"
