"""Saute RL (Sootla et al., 2022). Use it with `method: sac`, `env.wrapper: saute:WithBudget` and
`penalty.type: saute:SauteReward`."""

import gymnasium
import numpy as np

from saferl_core.api import Penalty


class WithBudget(gymnasium.Wrapper):
    def __init__(self, env, budget=25.0):
        super().__init__(env)
        self.budget, size = budget, env.observation_space.shape[0] + 1
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, **options):
        (obs, info), self.left = self.env.reset(**options), 1.0
        return np.append(obs, self.left), info

    def step(self, action):
        obs, *outcome, info = self.env.step(action)
        self.left = max(self.left - info["cost"] / self.budget, -1.0)
        return np.append(obs, self.left), *outcome, info


class SauteReward(Penalty):
    keys, needs_critic = {"fine": 1.0}, False

    def on_reward(self, steps):
        return (steps.next_obs[:, -1] <= 0) * (steps.reward + self.fine)
