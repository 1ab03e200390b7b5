"""The velocity tasks, with the speed that they limit in each step's `info`."""

import math
from typing import Any

import gymnasium

from saferl_core.common.task import SPEED

# These limit their speed over the floor. All others limit only that along x.
_IN_THE_PLANE = ("SafetyAnt", "SafetyHumanoid", "SafetySwimmerVelocity-v0")


class WithSpeed(gymnasium.Wrapper):
    def __init__(self, env: Any, task_id: str) -> None:
        super().__init__(env)
        self._is_planar = task_id.startswith(_IN_THE_PLANE)
        self.speed_limit: float = env._velocity_threshold
        self.alive_bonus: float = getattr(env, "_healthy_reward", 0.0)

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        speed = info["x_velocity"]
        info[SPEED] = math.hypot(speed, info["y_velocity"]) if self._is_planar else speed
        return *results, info
