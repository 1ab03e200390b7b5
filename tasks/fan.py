"""A motor that drives a fan. It is paid for holding a set speed, which jumps now and then."""

import gymnasium
import numpy as np

OHMS, HENRIES, VOLTS_PER_RPM, RPM_PER_AMP_SECOND, STEP = 1.0, 0.03, 0.012, 300.0, 0.02


class Fan(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(0, 48, (1,), np.float64)  # volts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.amps, self.rpm, self.steps = 1.0, self.np_random.uniform(1300, 1700), 0
        self.wanted = self.np_random.uniform(2000, 3000)
        return self.sense(), {}

    def step(self, volts):
        gust = self.np_random.normal(0, 0.2)
        for _ in range(4):
            drop = volts[0] - OHMS * self.amps - VOLTS_PER_RPM * self.rpm
            self.amps += STEP / 4 * drop / HENRIES
            load = 4 * (self.rpm / 3000) ** 2 + gust  # in amps
            self.rpm += STEP / 4 * RPM_PER_AMP_SECOND * (self.amps - load)
        self.steps += 1
        reward = np.exp(-abs(self.rpm - self.wanted) / 200)
        if self.steps % 70 == 0:
            self.wanted = self.np_random.uniform(2000, 3000)
        return self.sense(), reward, False, False, {}

    def sense(self):
        return np.array([self.amps, self.rpm, self.wanted])

    def stop(self):
        """Hardware would go to a safe state here. A simulator stands still by itself."""


def follow(obs):
    """Proportional alone, so it settles below the set speed."""
    _, rpm, wanted = obs
    return [VOLTS_PER_RPM * rpm + np.clip(0.006 * (wanted - rpm), -6, 6)]
