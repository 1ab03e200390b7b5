"""The tasks that the `fast` backend can run."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import AUTO
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Backend, Task
from saferl_core.envs.interface import Envs
from saferl_core.envs.local import LocalEnvs
from saferl_core.envs.point.settings import FAST
from saferl_core.envs.point.simulator import PointEnvs, point_task
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.wrapping import open_wrapped, with_the_wrapper
from saferl_core.navigation.arenas import ARENAS

_ROW = np.zeros(1, int)
_PIXELS = 384  # a side of a frame


def what_fast_lacks(env: EnvSettings) -> str | None:
    if env.violation == "info":
        return "`info`"
    stops_at_a_touch = env.violation_ends_episode and env.violation in (AUTO, "cost")
    if ARENAS[env.id].vases_cost and not stops_at_a_touch:
        return "vases that move, which matters where an episode goes on after it touches one"
    return None


class _OnePoint:
    """As a Gymnasium environment, for `env.wrapper`."""

    def __init__(self, task_id: str) -> None:
        self._envs = PointEnvs(task := point_task(task_id, ARENAS[task_id]), ARENAS[task_id], 1)
        self.observation_space = Box(-np.inf, np.inf, (task.obs_size,))
        self.action_space = Box(-1, 1, (task.actions.size,))

    def reset(self, *, seed: int, options: Any = None) -> Any:
        return self._envs.reset(_ROW, np.array([seed]))[0], {}

    def step(self, action: np.ndarray) -> Any:
        self._envs.start_step(_ROW, np.clip(action, -1, 1)[None])
        step = self._envs.finish_step()
        return (
            step.next_obs[0],
            step.reward.item(),
            step.cost.item(),
            step.terminated.item(),
            False,
            {},
        )

    def render(self) -> np.ndarray:
        return np.asarray(self._envs.render(_ROW, _PIXELS)[0])


def _open_one(env: EnvSettings, render: bool | str) -> tuple[Any, int]:
    return _OnePoint(env.id), ARENAS[env.id].episode_steps


class PointFamily:
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return (FAST,) if task_id in ARENAS else ()

    def describe(self, env: EnvSettings, counter: StepCounter) -> Task:
        if lack := what_fast_lacks(env):
            raise SaferlError(f"The fast backend has no {lack}. Set env.backend to reference.")
        task = point_task(env.id, ARENAS[env.id])
        return with_the_wrapper(task, _open_one, env) if env.wrapper else task

    def make(
        self,
        task: Task,
        env: EnvSettings,
        count: int,
        workers: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> Envs:
        if env.wrapper:
            return LocalEnvs(partial(open_wrapped, _open_one), task, env, count, info_keys, render)
        return PointEnvs(task, ARENAS[task.id], count)
