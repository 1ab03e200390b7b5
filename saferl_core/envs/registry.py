"""The families of tasks, in the order in which they are asked whether a task is theirs."""

from collections.abc import Sequence
from typing import Protocol

from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Backend, Task
from saferl_core.envs.gym.family import GymFamily
from saferl_core.envs.interface import Envs
from saferl_core.envs.logs.family import LogsFamily
from saferl_core.envs.point.family import PointFamily
from saferl_core.envs.safety_gym.family import SafetyGymFamily
from saferl_core.envs.settings import EnvSettings


class Family(Protocol):
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        """Empty, if the task is not of this family."""

    def describe(self, env: EnvSettings, counter: StepCounter) -> Task:
        """The task as it comes, before the user's own rules. `counter` counts any step it takes."""

    def make(
        self,
        task: Task,
        env: EnvSettings,
        count: int,
        workers: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> Envs: ...


FAMILIES: tuple[Family, ...] = (PointFamily(), SafetyGymFamily(), LogsFamily(), GymFamily())
