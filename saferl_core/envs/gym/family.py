"""Registered Gymnasium tasks, and the user's own `module:callable`."""

import re
from typing import Any

import gymnasium

from saferl_core.common.errors import SaferlError, did_you_mean
from saferl_core.common.task import LOGS_ID, Backend
from saferl_core.envs.gym.opening import UnknownTask, open_task
from saferl_core.envs.gym.settings import GYMNASIUM
from saferl_core.envs.hosted import HostedFamily
from saferl_core.envs.safety_gym.family import TASKS as SAFETY_GYM_TASKS
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import NO_VISION

_BULLET_TASK = r"Safety(Ball|Car|Drone|Ant)(Circle|Run|Reach|Gather|Push)-v0"


class GymFamily(HostedFamily):
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return () if task_id in (*SAFETY_GYM_TASKS, LOGS_ID) else (GYMNASIUM,)

    def open(self, env: EnvSettings, render: bool | str = False) -> tuple[Any, int | None]:
        if (blind := env.id.replace("Vision", "")) in SAFETY_GYM_TASKS:
            raise SaferlError(f"{env.id} is a vision task. {NO_VISION} Use {blind}.")
        try:
            return open_task(env, render)
        except UnknownTask as error:
            if re.fullmatch(_BULLET_TASK, env.id):
                raise SaferlError(
                    f"{env.id} is a task of Bullet-Safety-Gym, another simulator. Install that "
                    f"package, and write bullet_safety_gym:{env.id}."
                ) from None
            known = [*SAFETY_GYM_TASKS, *gymnasium.registry]
            raise SaferlError(f"{error}{did_you_mean(env.id, known)}") from None
