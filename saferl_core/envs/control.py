"""Calling the user's own controller."""

from pathlib import Path

import numpy as np

from saferl_core.common.errors import SaferlError, Stopped, one_line
from saferl_core.common.opened_files import running_a_task
from saferl_core.common.task import Task
from saferl_core.common.user_code import load_object
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import executable


class Control:
    """For one environment at a time, since it may have a memory. Its `reset`, if it has one, is
    called before each episode."""

    def __init__(self, task: Task, env: EnvSettings) -> None:
        assert env.controller is not None
        self._task, self._name = task, f"env.controller {env.controller}"
        self._control = load_object(env.controller, Path(env.source), "env")

    def __call__(self, rows: np.ndarray, first: bool) -> np.ndarray:
        task, (row,) = self._task, rows.astype(float)
        obs = {name: row[part] for name, part in task.columns().items()} if task.keyed else row
        try:
            with running_a_task():
                if first and hasattr(self._control, "reset"):
                    self._control.reset()
                result = self._control(obs)
            action = np.array(result, np.float32).reshape(1, -1)
        except Stopped:
            raise
        except Exception as error:  # the user's code may raise anything
            raise SaferlError(
                f"{self._name} failed on the observation {rows[0]!s:.200} "
                f"({type(error).__name__}: {one_line(error)}). Correct it."
            ) from error
        if action.size != task.actions.size or not np.isfinite(action).all():
            raise SaferlError(
                f"{self._name} returned {result!r:.80}. Return {task.actions.size} finite "
                f"numbers: {', '.join(task.action_labels)}."
            )
        return executable(task.actions, action)
