"""From `env.id` to one Gymnasium-style environment."""

import inspect
from pathlib import Path
from typing import Any

import gymnasium

from saferl_core.common.errors import SaferlError, nearest, one_line
from saferl_core.common.user_code import load_object
from saferl_core.envs import compat, reference
from saferl_core.settings.schema import EnvSettings

DEFAULT_EPISODE_STEPS = 1000


def is_reference(task_id: str) -> bool:
    return task_id in reference.NAVIGATION or task_id in reference.VELOCITY


def make_env(settings: EnvSettings, render: bool = False) -> tuple[Any, int]:
    """The environment, and the length of its episodes by its own account."""
    task_id, kwargs = settings.id, dict(settings.kwargs)
    drawing = {"render_mode": "rgb_array"} if render else {}
    if is_reference(task_id):
        compat.require_installed(task_id)
    if task_id in reference.NAVIGATION:
        navigation = reference.Navigation(task_id)
        return navigation, navigation.max_episode_steps
    if task_id in reference.VELOCITY:
        return reference.velocity_class(task_id)(**kwargs | drawing), DEFAULT_EPISODE_STEPS
    module, _, name = task_id.rpartition(":")
    if module and name.isidentifier():
        env = _call(load_object(task_id, Path(settings.source), "env"), settings, drawing)
        spec = getattr(env, "spec", None)
        return env, getattr(spec, "max_episode_steps", None) or DEFAULT_EPISODE_STEPS
    if module:  # Gymnasium's own `module:Name-v0`, where the import registers the name
        load_object(f"{module}:__name__", Path(settings.source), "env")
    if name not in gymnasium.registry:
        raise SaferlError(f"env.id {task_id} is not a known task. {_suggestion(name)}")
    try:
        # The checker and the time limit would reject a six-value step.
        env = gymnasium.make(name, -1, disable_env_checker=True, **kwargs | drawing)
    except (gymnasium.error.Error, TypeError) as error:
        raise SaferlError(f"Gymnasium cannot make {name}: {one_line(error)}") from error
    return env, gymnasium.spec(name).max_episode_steps or DEFAULT_EPISODE_STEPS


def _call(factory: Any, settings: EnvSettings, drawing: dict[str, str]) -> Any:
    try:
        signature = inspect.signature(factory)
        signature.bind(**settings.kwargs)
    except TypeError as error:
        raise SaferlError(f"{settings.id} cannot be called with env.kwargs: {error}.") from error
    env = factory(**settings.kwargs | (drawing if "render_mode" in signature.parameters else {}))
    for needed in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, needed):
            raise SaferlError(f"{settings.id} must return an environment, with `{needed}`.")
    return env


def _suggestion(name: str) -> str:
    renamed = name.replace("Safexp-", "Safety")
    if renamed != name and renamed in reference.NAVIGATION:
        return f"That is its name in the old Safety Gym; use {renamed}."
    known = [*reference.NAVIGATION, *reference.VELOCITY, *gymnasium.registry]
    return f"Did you mean {nearest(name, known)}? For your own, write module:callable."
