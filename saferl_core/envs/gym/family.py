"""Registered Gymnasium tasks, and the user's own `module:callable`."""

from typing import Any

import gymnasium

from saferl_core.common.errors import SaferlError, nearest
from saferl_core.common.task import LOGS_ID, Backend
from saferl_core.envs.gym.opening import UnknownTask, open_task
from saferl_core.envs.gym.settings import GYMNASIUM
from saferl_core.envs.hosted import HostedFamily
from saferl_core.envs.safety_gym.family import TASKS as SAFETY_GYM_TASKS
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import NO_VISION


class GymFamily(HostedFamily):
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return () if task_id in (*SAFETY_GYM_TASKS, LOGS_ID) else (GYMNASIUM,)

    def open(self, env: EnvSettings, render: bool | str = False) -> tuple[Any, int | None]:
        try:
            return open_task(env, render)
        except UnknownTask as error:
            if (blind := env.id.replace("Vision", "")) in SAFETY_GYM_TASKS:
                raise SaferlError(f"{env.id} is a vision task. {NO_VISION} Use {blind}.") from None
            known = [*SAFETY_GYM_TASKS, *gymnasium.registry]
            raise SaferlError(f"{error} Did you mean {nearest(env.id, known)}?") from None
