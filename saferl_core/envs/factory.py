"""From the `env` settings to a described task, and to running copies of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs import reference
from saferl_core.envs.arenas import ARENAS, EPISODE_STEPS
from saferl_core.envs.catalogue import is_reference, make_env
from saferl_core.envs.interface import Envs
from saferl_core.envs.local import LocalEnvs, split_step
from saferl_core.envs.point import ACTIONS, PointEnvs, point_parts
from saferl_core.envs.spaces import describe_actions, describe_observations, native_action
from saferl_core.envs.violations import RuledEnvs, check_bounds
from saferl_core.envs.workers import WorkerEnvs
from saferl_core.settings.schema import AUTO, EnvSettings


def describe(settings: EnvSettings) -> Task:
    """Settle backend, spaces, episode length and violation rule, running the task if need be."""
    backends = ["reference"] if is_reference(settings.id) else ["gymnasium"]
    backends = ["fast"] * (settings.id in ARENAS) + backends
    backend = backends[0] if settings.backend == AUTO else settings.backend
    if backend not in backends:
        raise SaferlError(f"env.backend {backend} cannot run {settings.id}. Use {backends[0]}.")
    found = _inspect_fast(settings) if backend == "fast" else _inspect(settings)
    if settings.max_episode_steps != AUTO:
        found["max_episode_steps"] = settings.max_episode_steps
    if settings.violation != AUTO:
        found["violation"] = settings.violation
    elif settings.bounds:
        found["violation"] = "bounds"
    task = Task.model_validate({"id": settings.id, "backend": backend, **found})
    check_bounds(settings, task)
    return task


def _inspect_fast(settings: EnvSettings) -> dict[str, Any]:
    if settings.violation == "info":
        raise SaferlError("The fast backend has no `info`. Set env.backend to reference.")
    arena = ARENAS[settings.id]
    return {
        "family": "navigation",
        "parts": point_parts(arena),
        "actions": ACTIONS,
        "max_episode_steps": EPISODE_STEPS,
        "violation": "cost" if arena.hazards else "none",
    }


def _inspect(settings: EnvSettings) -> dict[str, Any]:
    env, episode_steps = make_env(settings)
    actions = describe_actions(env.action_space, settings.action_limit)
    found: dict[str, Any] = {"actions": actions, "max_episode_steps": episode_steps}
    if isinstance(env, reference.Navigation):
        costs = any(thing.is_constrained for thing in env.task._obstacles)
        found |= {"family": "navigation", "parts": env.parts()}
        found["violation"] = "cost" if costs else "none"
    else:
        found["family"] = "locomotion" if settings.id in reference.VELOCITY else "generic"
        found["parts"] = describe_observations(env.observation_space)
        if settings.violation in (AUTO, "cost"):
            middle = (np.array(actions.low) + np.array(actions.high)) / 2
            found["violation"] = _probe_cost(env, native_action(env.action_space, middle), settings)
    if hasattr(env, "close"):
        env.close()
    return found


def _probe_cost(env: Any, action: Any, settings: EnvSettings) -> str:
    """One step shows whether the task reports a cost, and where."""
    env.reset(seed=0)
    _, _, cost, _, _, info = split_step(env.step(action), settings.id)
    if cost is None and settings.violation == "cost":
        raise SaferlError(
            f"env.violation is cost, but {settings.id}'s step returns five values. "
            "Use info, termination or bounds."
        )
    if cost is not None:
        return "cost"
    return "info" if settings.cost_key in info or settings.cost_key != "cost" else "none"


def make_envs(
    task: Task,
    settings: EnvSettings,
    count: int,
    workers: int = 0,
    info_keys: Sequence[str] = (),
    render: bool = False,
) -> RuledEnvs:
    envs: Envs
    if task.backend == "fast":
        envs = PointEnvs(task, ARENAS[task.id], count)
    elif workers or render:  # OpenGL is chosen when MuJoCo is imported, so it needs a new process
        envs = WorkerEnvs(task, settings, count, info_keys, render, max(workers, 1))
    else:
        envs = LocalEnvs(task, settings, count, info_keys, render)
    return RuledEnvs(envs, settings)
