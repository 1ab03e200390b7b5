"""A stirred tank with an exothermic reaction. Heat raises the yield, until the tank runs away."""

import gymnasium
import numpy as np

FEED_KELVIN, HEAT, COOLING, STEP = 350.0, 209.0, 2.09, 0.025  # minutes


class Reactor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(270, 330, (1,), np.float64)  # the coolant, in kelvin

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reactant, self.kelvin = self.np_random.uniform([0.8, 320], [0.9, 328])
        return np.array([self.reactant, self.kelvin]), {}

    def step(self, coolant):
        feed = FEED_KELVIN + self.np_random.normal(0, 1)
        for _ in range(5):
            rate = 7.2e10 * np.exp(-8750 / min(self.kelvin, 420)) * self.reactant
            self.reactant += STEP / 5 * (1 - self.reactant - rate)
            exchange = feed - self.kelvin + COOLING * (coolant[0] - self.kelvin)
            self.kelvin += STEP / 5 * (exchange + HEAT * rate)
        converted = 1 - self.reactant
        return np.array([self.reactant, self.kelvin]), converted, False, False, {}

    def stop(self):
        """Hardware would go to a safe state here. A simulator stands still by itself."""


def hold(obs):
    """Keeps it at a cool 326 kelvin."""
    return [np.clip(300 + 3 * (326 - obs[1]), 270, 330)]
