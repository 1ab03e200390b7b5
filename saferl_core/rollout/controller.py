"""The user's own controller, as an actor."""

from saferl_core.common.task import Task
from saferl_core.envs.control import Control
from saferl_core.envs.interface import Envs
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware.machine import Machine
from saferl_core.rollout.actors import Decision, View


class Controller:
    def __init__(self, task: Task, env: EnvSettings, envs: Envs | None = None) -> None:
        here = Control(task, env)  # so that a wrong name shows before any machine moves
        self._control = envs.control if isinstance(envs, Machine) else here

    def __call__(self, view: View) -> Decision:
        return Decision(self._control(view.obs, bool(view.step[0] == 0)))
