"""PPO from Stable-Baselines3, beside the built-in policies. It takes a minute or two.

Needs: pip install stable-baselines3
"""

import gymnasium
from stable_baselines3 import PPO

import fogline

env = gymnasium.make("fogline/Placement-v0", scenario="city", observation="rich")
model = PPO("MlpPolicy", env, gamma=0.8, seed=1000, device="cpu").learn(50_000)

agent = fogline.agent_policy(
    lambda seen, mask: model.predict(seen, deterministic=True)[0], "ppo", observation="rich"
)
print(fogline.compare("city", [agent, "random", "dqn", "earliest-finish", "adaptive"], seeds=3))
