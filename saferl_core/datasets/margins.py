"""How far each step ended from each limit, in the task's own units. Beyond one it is negative."""

from collections.abc import Mapping

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Limit, Task
from saferl_core.datasets.transitions import Transitions, info_column


def limit_margin(limit: Limit, obs: np.ndarray, info: Mapping[str, np.ndarray]) -> np.ndarray:
    values = (obs[:, limit.entry] if limit.info is None else info[limit.info]).astype(float)
    above = np.inf if limit.low is None else values - limit.low
    return np.minimum(above, np.inf if limit.high is None else limit.high - values)


def broke_a_limit(task: Task, obs: np.ndarray, info: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of the limits that can be judged from what is given."""
    broken = np.zeros(len(obs), bool)
    for limit in task.limits:
        if limit.info is None or limit.info in info:
            broken |= limit_margin(limit, obs, info) < 0
    return broken


def margins_of(task: Task, steps: Transitions) -> np.ndarray:
    """[rows, limits], in the order of `task.limit_names`."""
    if missing := [key for key in task.info_keys if info_column(key) not in steps.extras]:
        raise SaferlError(
            f"A limit watches info[{missing[0]!r}], which this data does not hold. Put that value "
            "in the observation, or gather the data with env.controller."
        )
    info = {key: steps.extras[info_column(key)] for key in task.info_keys}
    found = [limit_margin(limit, steps.next_obs, info) for limit in task.limits]
    for part in task.obstacles:
        nearest = steps.next_obs[:, task.columns()[part.name]].max(1)
        found.append(part.lidar_range * (1 - nearest) - part.radius)
    return np.array(found).reshape(len(found), len(steps)).T
