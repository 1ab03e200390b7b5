"""One copy of a Gymnasium task. A machine's driver needs no more than this, and starts quickly."""

import inspect
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.user_code import load_object
from saferl_core.envs.gym.wrappers import time_limit_of
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.vector import FirstCopy


class UnknownTask(SaferlError):
    """Gymnasium has no task of this name."""


def open_task(env: EnvSettings, render: bool | str = False) -> tuple[Any, int | None]:
    """The environment, and its own time limit if it states one."""
    drawing = {"render_mode": "rgb_array" if render is True else render} if render else {}
    module, _, name = env.id.rpartition(":")
    if module and name.isidentifier():
        made = _call(load_object(env.id, Path(env.source), "env"), env, drawing)
        batched = isinstance(made, gymnasium.vector.VectorEnv)
        return FirstCopy(made, env.id) if batched else made, time_limit_of(made)
    if module:  # Gymnasium's own `module:Name-v0`, where the import registers the name
        load_object(f"{module}:__name__", Path(env.source), "env")
    if name not in gymnasium.registry:
        raise UnknownTask(
            f"env.id {env.id} is not a known task. For your own, write module:callable."
        )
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
    return made, gymnasium.spec(name).max_episode_steps or time_limit_of(made)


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
