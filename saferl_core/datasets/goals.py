"""Goals that move on once they are reached, as they show in an observation."""

import numpy as np

from saferl_core.common.task import Task

_JUMP = 0.05  # of a lidar's range: more than any robot moves in a step, and less than a goal does


def goal_columns(task: Task) -> slice | None:
    return task.columns()[task.targets[0].name] if len(task.targets) == 1 else None


def reached_a_goal(goal: slice, obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    reached: np.ndarray = obs[..., goal].max(-1) - next_obs[..., goal].max(-1) > _JUMP
    return reached
