"""`safety_gymnasium.make` and `register`. Its own rest on parts of Gymnasium that are gone."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, namespace, spec

from saferl_core.common.errors import SaferlError
from saferl_core.envs.safety_gym.sky import plain_sky

__all__ = ["make", "namespace", "register", "safe_registry", "spec"]

safe_registry: set[str] = set()


def register(**arguments: Any) -> None:
    safe_registry.add(arguments["id"])
    gymnasium.register(**arguments)


def make(
    id: str | EnvSpec,
    max_episode_steps: int | None = None,
    autoreset: bool | None = None,
    disable_env_checker: bool | None = None,
    **kwargs: Any,
) -> gymnasium.Env:
    """Gymnasium's checker and time limit would reject its steps, which return six values."""
    with np.errstate(over="ignore"):  # it gives float32 bounds to a float64 Box
        env = gymnasium.make(id, -1, disable_env_checker=True, **kwargs)
    steps = max_episode_steps or (id if isinstance(id, EnvSpec) else spec(id)).max_episode_steps
    env = SafetyTask(env, steps)
    if autoreset:
        env = import_module("safety_gymnasium.wrappers").SafeAutoResetWrapper(env)
    return env


def make_several(*_: Any, **__: Any) -> None:
    raise SaferlError(
        "safety-gymnasium's batches and multi-agent tasks need an older Gymnasium. Make one task "
        "with safety_gymnasium.make: saferl steps many environments of it by itself."
    )


class SafetyTask(gymnasium.Wrapper):
    """With a time limit. As its users expect, it passes on attributes such as `task`."""

    def __init__(self, env: gymnasium.Env, max_episode_steps: int | None) -> None:
        super().__init__(env)
        self._max_episode_steps, self._steps = max_episode_steps, 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env.unwrapped, name)

    def reset(self, **arguments: Any) -> Any:
        self._steps, task = 0, getattr(self.env.unwrapped, "task", None)
        is_seen = task is None or task.observe_vision or self.render_mode
        with nullcontext() if is_seen else plain_sky():
            return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        *results, truncated, info = self.env.step(np.asarray(action))
        self._steps += 1
        return *results, truncated or self._steps == self._max_episode_steps, info
