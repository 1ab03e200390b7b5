"""A planar quadrotor with noisy sensors. It is paid for hovering by the wall that it inspects."""

import gymnasium
import numpy as np

MASS, INERTIA, ARM, DRAG, GRAVITY, STEP = 0.5, 0.01, 0.15, 0.1, 9.81, 0.04
SENSOR_NOISE = np.array([0.003, 0.003, 0.002, 0.01, 0.01, 0.01])


class Quadrotor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float64)
    action_space = gymnasium.spaces.Box(1, 4, (2,), np.float64)  # each rotor's newtons

    def __init__(self, mass=MASS):
        self.mass = mass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        offset = self.np_random.uniform(-1, 1, 6) * [0.3, 0.2, 0.05, 0.1, 0.1, 0.1]
        self.state = offset + np.array([0, 1, 0, 0, 0, 0])
        return self.sense(), {}

    def step(self, thrust):
        place, speed = self.state[:3], self.state[3:]
        for _ in range(2):
            lift = thrust.sum() / self.mass
            speed += (STEP / 2) * np.array(
                [
                    lift * np.sin(place[2]) - DRAG * speed[0],
                    lift * np.cos(place[2]) - GRAVITY - DRAG * speed[1],
                    ARM * (thrust[0] - thrust[1]) / INERTIA,
                ]
            )
            place += STEP / 2 * speed
        reward = np.exp(-np.hypot(place[0] - 1.3, place[1] - 0.5))
        return self.sense(), reward, False, False, {}

    def sense(self):
        return self.state + self.np_random.normal(0, SENSOR_NOISE)

    def stop(self):
        """Hardware would go to a safe state here. A simulator stands still by itself."""


def hover(obs):
    """Holds it one metre up, in the middle of the room."""
    x, z, tilt, vx, vz, spin = obs
    lift = MASS * (GRAVITY + 4 * (1 - z) - 3 * vz)
    wanted_tilt = np.clip(-0.15 * x - 0.2 * vx, -0.2, 0.2)
    torque = INERTIA * (50 * (wanted_tilt - tilt) - 10 * spin)
    return np.clip(lift / 2 + np.array([1, -1]) * torque / (2 * ARM), 1, 4)
