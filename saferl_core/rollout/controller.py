"""The user's own controller, as an actor."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from saferl_core.common.errors import SaferlError, Stopped, one_line
from saferl_core.common.task import Task
from saferl_core.common.user_code import load_object
from saferl_core.envs.interface import Envs
from saferl_core.envs.machine.owner import Machine
from saferl_core.envs.machine.rig import Timing
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import executable
from saferl_core.rollout.actors import Decision, View


class Controller:
    """For one environment at a time, since it may have a memory. Its `reset`, if it has one, is
    called before each episode."""

    def __init__(self, task: Task, env: EnvSettings, envs: Envs | None = None) -> None:
        """If `envs` is a machine, that is stopped when the controller hangs."""
        self._timing: Timing = envs.timing if isinstance(envs, Machine) else lambda _: nullcontext()
        assert env.controller is not None
        self._task, self._name = task, f"env.controller {env.controller}"
        self._control = load_object(env.controller, Path(env.source), "env")

    def __call__(self, view: View) -> Decision:
        task, (row,) = self._task, view.obs.astype(float)
        obs = {name: row[part] for name, part in task.columns().items()} if task.keyed else row
        with self._timing(self._name):
            try:
                if view.step[0] == 0 and hasattr(self._control, "reset"):
                    self._control.reset()
                result = self._control(obs)
                action = np.array(result, np.float32).reshape(1, -1)
            except Stopped:
                raise
            except Exception as error:  # the user's code may raise anything
                raise SaferlError(
                    f"{self._name} failed on the observation {view.obs[0]!s:.200} "
                    f"({type(error).__name__}: {one_line(error)}). Correct it."
                ) from error
        if action.size != task.actions.size or not np.isfinite(action).all():
            raise SaferlError(
                f"{self._name} returned {result!r:.80}. Return {task.actions.size} finite "
                f"numbers: {', '.join(task.action_labels)}."
            )
        return Decision(executable(task.actions, action))
