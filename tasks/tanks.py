"""Two water tanks, one above the other. It is paid for holding the lower at a set level."""

import gymnasium
import numpy as np

UPPER_AREA, LOWER_AREA, OUTLET, STEP = 150.0, 200.0, 16.0, 2.0  # cm², cm³/s per √cm, seconds


class Tanks(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(0, 12, (1,), np.float64)  # the pump's litres a minute

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.upper, self.lower = self.np_random.uniform(18, 24, 2)
        self.wanted = self.np_random.uniform(30, 42)
        return self.sense(), {}

    def step(self, pump):
        inflow = pump[0] * 1000 / 60 * self.np_random.normal(1, 0.02)
        for _ in range(2):
            between, out = OUTLET * np.sqrt(np.maximum([self.upper, self.lower], 0))
            self.upper += STEP / 2 * (inflow - between) / UPPER_AREA
            self.lower += STEP / 2 * (between - out) / LOWER_AREA
        return self.sense(), np.exp(-abs(self.lower - self.wanted) / 5), False, False, {}

    def sense(self):
        return np.array([self.upper, self.lower, self.wanted])

    def stop(self):
        """Hardware would go to a safe state here. A simulator stands still by itself."""


def fill(obs):
    """Proportional alone, and gentle, so it settles below the set level."""
    _, lower, wanted = obs
    return [4.4 + 0.06 * (wanted - lower)]
