"""Registered Gymnasium tasks, and the user's own `module:callable`."""

import inspect
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from saferl_core.common.errors import SaferlError, nearest, one_line
from saferl_core.common.task import LOGS_ID, Backend
from saferl_core.common.user_code import load_object
from saferl_core.envs.gym.settings import GYMNASIUM
from saferl_core.envs.hosted import DEFAULT_EPISODE_STEPS, HostedFamily
from saferl_core.envs.safety_gym.family import TASKS as SAFETY_GYM_TASKS
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.vector import FirstCopy


class GymFamily(HostedFamily):
    def backends(self, task_id: str) -> tuple[Backend, ...]:
        return () if task_id in (*SAFETY_GYM_TASKS, LOGS_ID) else (GYMNASIUM,)

    def open(self, env: EnvSettings, render: bool | str = False) -> tuple[Any, int]:
        drawing = {"render_mode": "rgb_array" if render is True else render} if render else {}
        module, _, name = env.id.rpartition(":")
        if module and name.isidentifier():
            made = _call(load_object(env.id, Path(env.source), "env"), env, drawing)
            spec = getattr(made, "spec", None)
            made = FirstCopy(made) if isinstance(made, gymnasium.vector.VectorEnv) else made
            return made, getattr(spec, "max_episode_steps", None) or DEFAULT_EPISODE_STEPS
        if module:  # Gymnasium's own `module:Name-v0`, where the import registers the name
            load_object(f"{module}:__name__", Path(env.source), "env")
        if name not in gymnasium.registry:
            raise SaferlError(f"env.id {env.id} is not a known task. {_suggestion(name)}")
        creator = gymnasium.spec(name).entry_point
        try:
            if drawing and not _takes_render_mode(
                load_env_creator(creator) if isinstance(creator, str) else creator
            ):
                drawing = {}
            # The checker and the time limit would reject a six-value step.
            made = gymnasium.make(name, -1, disable_env_checker=True, **env.kwargs | drawing)
        except (gymnasium.error.Error, TypeError, ImportError) as error:
            raise SaferlError(f"Gymnasium cannot make {name}: {one_line(error)}") from error
        return made, gymnasium.spec(name).max_episode_steps or DEFAULT_EPISODE_STEPS


def _takes_render_mode(creator: Any) -> bool:
    parameters = inspect.signature(creator).parameters.values()
    return any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters)


def _call(factory: Any, settings: EnvSettings, drawing: dict[str, str]) -> Any:
    try:
        signature = inspect.signature(factory)
        signature.bind(**settings.kwargs)
    except TypeError as error:
        raise SaferlError(f"{settings.id} cannot be called with env.kwargs: {error}.") from error
    env = factory(**settings.kwargs | (drawing if "render_mode" in signature.parameters else {}))
    for needed in ("observation_space", "action_space"):
        if not hasattr(env, needed):
            raise SaferlError(f"{settings.id} must return an environment, with `{needed}`.")
    return env


def _suggestion(name: str) -> str:
    renamed = name.replace("Safexp-", "Safety")
    if renamed != name and renamed in SAFETY_GYM_TASKS:
        return f"That is its name in the old Safety Gym; use {renamed}."
    known = [*SAFETY_GYM_TASKS, *gymnasium.registry]
    return f"Did you mean {nearest(name, known)}? For your own, write module:callable."
