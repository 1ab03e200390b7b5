"""A cart-pole on a short rail. It is paid for staying near the right end, where its work is."""

import gymnasium
import numpy as np

CART, POLE, HALF_LENGTH, GRAVITY, STEP = 1.0, 0.1, 0.5, 9.81, 0.04


class CartPole(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gymnasium.spaces.Box(-10, 10, (1,), np.float64)  # newtons

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 4) * [0.2, 0.1, 0.04, 0.1]
        return self.state.copy(), {}

    def step(self, force):
        x, speed, angle, spin = self.state
        for _ in range(2):
            sin, cos = np.sin(angle), np.cos(angle)
            push = (force[0] + POLE * HALF_LENGTH * spin**2 * sin) / (CART + POLE)
            turn = (GRAVITY * sin - cos * push) / (
                HALF_LENGTH * (4 / 3 - POLE * cos**2 / (CART + POLE))
            )
            speed += STEP / 2 * (push - POLE * HALF_LENGTH * turn * cos / (CART + POLE))
            spin += STEP / 2 * turn
            x, angle = x + STEP / 2 * speed, angle + STEP / 2 * spin
        self.state = np.array([x, speed, angle, spin])
        reward = np.exp(-(((x - 0.85) / 0.7) ** 2))
        return self.state.copy(), reward, False, False, {}

    def stop(self):
        """Hardware would go to a safe state here. A simulator stands still by itself."""


def balance(obs):
    """Holds the pole up in the middle of the rail."""
    x, speed, angle, spin = obs
    return [np.clip(1.5 * x + 2.5 * speed + 32 * angle + 7 * spin, -10, 10)]
