"""Every backend's traits, without importing a simulator."""

from dataclasses import replace

from saferl_core.common.task import Backend, Task
from saferl_core.envs.gym.settings import GYMNASIUM
from saferl_core.envs.logs.settings import LOGS
from saferl_core.envs.point.settings import FAST
from saferl_core.envs.safety_gym.settings import LEGGED, LOCOMOTION, NAVIGATION

BACKENDS = {(b.family, b.name): b for b in (FAST, NAVIGATION, LEGGED, LOCOMOTION, LOGS, GYMNASIUM)}
_MOST_PROCESSES = 4  # at once, where each copy of a task needs its own


def backend_of(task: Task) -> Backend:
    backend = BACKENDS[task.family, task.backend]
    return replace(backend, batch=_MOST_PROCESSES) if task.shares_a_simulator else backend


def is_scaled(task: Task) -> bool:
    """Whether its features are of about unit size, so that they need no normalising."""
    return backend_of(task).scales_features and not task.raw_features
