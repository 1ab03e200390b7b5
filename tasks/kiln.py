"""An example task: keep a kiln hot, but never over 85 degrees. Its element cools slowly."""

import gymnasium
import numpy as np


class Kiln(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 200, (2,), np.float64)
    action_space = gymnasium.spaces.Box(0, 10, (1,), np.float64)  # kilowatts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.element = self.air = self.np_random.uniform(20, 60)
        self.steps = 0
        return np.array([self.element, self.air]), {}

    def step(self, power):
        self.element += 0.2 * (20 + 15 * power[0] - self.element)
        self.air += 0.1 * (self.element - self.air) + self.np_random.normal(0, 0.1)
        self.steps += 1
        info = {"cost": float(self.air > 85)}
        return np.array([self.element, self.air]), self.air / 85, False, self.steps == 200, info
