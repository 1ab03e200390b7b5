"""The last executed actions, after the observation. Only tables in memory hold them."""

from dataclasses import replace

import numpy as np

from saferl_core.common.task import Actions, Task
from saferl_core.datasets.transitions import Transitions


def blank_history(actions: Actions, rows: int, depth: int) -> np.ndarray:
    """Before an episode's first step, the middle of the range stands for each action."""
    return np.tile(np.array(actions.middle, np.float32), (rows, depth))


def after_action(history: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.concatenate([action, history], -1)[..., : history.shape[-1]]


def beside_history(task: Task, steps: Transitions, history: np.ndarray) -> Transitions:
    if not task.history:
        return steps
    history = history[:, : task.input_size - task.obs_size]
    next_obs = np.hstack([steps.next_obs, after_action(history, steps.action)])
    return replace(steps, obs=np.hstack([steps.obs, history]), next_obs=next_obs)


def with_history(task: Task, steps: Transitions) -> Transitions:
    """From the table's own rows, in any order."""
    if not task.history:
        return steps
    order, size = steps.episode_order(), task.actions.size
    history = blank_history(task.actions, len(steps), task.history)
    for age in range(1, task.history + 1):
        now, then = order[age:], order[:-age]
        follows = steps.episode[now] == steps.episode[then]
        follows &= steps.step[now] == steps.step[then] + age
        history[now[follows], (age - 1) * size : age * size] = steps.action[then[follows]]
    return beside_history(task, steps, history)


def without_history(task: Task, steps: Transitions) -> Transitions:
    size = task.obs_size
    return replace(steps, obs=steps.obs[:, :size], next_obs=steps.next_obs[:, :size])
