"""Every backend's traits, without importing a simulator."""

from saferl_core.common.task import Backend, Task
from saferl_core.envs.gym.settings import GYMNASIUM
from saferl_core.envs.logs.settings import LOGS
from saferl_core.envs.point.settings import FAST
from saferl_core.envs.safety_gym.settings import LEGGED, LOCOMOTION, NAVIGATION

BACKENDS = {(b.family, b.name): b for b in (FAST, NAVIGATION, LEGGED, LOCOMOTION, LOGS, GYMNASIUM)}


def backend_of(task: Task) -> Backend:
    return BACKENDS[task.family, task.backend]


def is_scaled(task: Task) -> bool:
    """Whether its features are of about unit size, so that they need no normalising."""
    return backend_of(task).scales_features and not task.raw_features
