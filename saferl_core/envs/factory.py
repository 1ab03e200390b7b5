"""From the `env` settings to a described task, and to running copies of it."""

from collections.abc import Sequence
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import AUTO
from saferl_core.common.task import Task
from saferl_core.envs.backends import backend_of
from saferl_core.envs.registry import FAMILIES, Family
from saferl_core.envs.safety_gym import compat
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.violations import RuledEnvs, check_bounds


def _family(task_id: str, backend: str) -> Family:
    offers = {b.name: family for family in FAMILIES for b in family.backends(task_id)}
    preferred = next(iter(offers))
    if backend not in (AUTO, *offers):
        raise SaferlError(f"env.backend {backend} cannot run {task_id}. Use {preferred}.")
    return offers.get(backend, offers[preferred])


def describe(settings: EnvSettings) -> Task:
    """Settle backend, spaces, episode length and violation rule, running the task if need be."""
    task = _family(settings.id, settings.backend).describe(settings)
    chosen: dict[str, Any] = {}
    if settings.max_episode_steps != AUTO:
        chosen["max_episode_steps"] = settings.max_episode_steps
    if settings.violation != AUTO:
        chosen["violation"] = settings.violation
    elif settings.bounds:
        chosen["violation"] = "bounds"
    task = task.model_copy(update=chosen)
    check_bounds(settings, task)
    return task


def describe_reference(task: Task, settings: EnvSettings) -> Task:
    """The task on the simulator that its backend is held to."""
    return describe(settings.model_copy(update={"backend": backend_of(task).reference}))


def require_reference() -> None:
    compat.require_installed("evaluate", ", or set evaluate.reference_episodes to 0")


def make_envs(
    task: Task,
    settings: EnvSettings,
    count: int,
    workers: int = 0,
    info_keys: Sequence[str] = (),
    render: bool = False,
) -> RuledEnvs:
    family = _family(task.id, task.backend)
    return RuledEnvs(family.make(task, settings, count, workers, info_keys, render), settings)
