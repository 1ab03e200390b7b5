"""The user's task for hardware, with its `stop()` and `read()`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs import contract
from saferl_core.envs.local import LocalEnvs, Opener
from saferl_core.envs.settings import EnvSettings

Timing = Callable[[str], AbstractContextManager[None]]


def require_stop(env: Any, task_id: str) -> Callable[[], None]:
    if (stop := contract.method_of(env, "stop")) is None:
        raise SaferlError(
            f"env.real is true, and {task_id} has no stop(). saferl calls it whenever an episode "
            "ends, so that the machine never holds its last action. Add one, such as:\n"
            "    def stop(self):\n        self.motor.power_off()"
        )
    return stop


class Rig(LocalEnvs):
    def __init__(
        self,
        open_env: Opener,
        task: Task,
        settings: EnvSettings,
        keys: Sequence[str],
        timing: Timing,
    ) -> None:
        super().__init__(open_env, task, settings, 1, keys, render=False)
        (self._env,), self._timing = self._envs, timing
        self.stop = require_stop(self._env, task.id)
        self._read = contract.method_of(self._env, "read")
        self.can_read = self._read is not None

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        with self._containment.calls():
            self._gather([self._step(0, actions[0])])

    def read(self) -> np.ndarray:
        assert self._read is not None
        with self._containment.calls(), self._timing(f"read() of {self.task.id}"):
            obs = self._read()
        return contract.observation_row(self.task, self._env.observation_space, obs)[None]

    def _call_step(self, env: Any, action: Any) -> contract.Step:
        with self._timing(f"A step of {self.task.id}"):
            return super()._call_step(env, action)
