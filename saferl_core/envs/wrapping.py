"""`env.wrapper`: a function of the user's around each environment of a task."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Part, Task
from saferl_core.common.user_code import load_object
from saferl_core.envs import contract
from saferl_core.envs.gym.wrappers import require_true_readings
from saferl_core.envs.local import Opener
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import describe_actions, describe_observations
from saferl_core.envs.vector import FirstCopy

ADDED = "added"  # the name of the entries that a wrapper appends


class _Plain(gymnasium.Env):
    """Any task as Gymnasium's wrappers expect it: five values a step, with the cost in `info`."""

    def __init__(self, env: Any, task_id: str) -> None:
        self.env, self._id, self.returns_a_cost = env, task_id, False
        self.observation_space, self.action_space = env.observation_space, env.action_space

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return contract.reset(self.env, seed or 0, self._id), {}

    def step(self, action: Any) -> Any:
        obs, reward, cost, terminated, truncated, info = contract.step(self.env, action, self._id)
        self.returns_a_cost = cost is not None
        info = {**info, "cost": cost} if self.returns_a_cost else info
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class _Wrapped(gymnasium.Wrapper):
    """It returns its cost where the task itself does."""

    def __init__(self, env: gymnasium.Env, plain: _Plain, wrapper: str) -> None:
        super().__init__(env)
        self._plain, self._wrapper = plain, wrapper

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if not self._plain.returns_a_cost:
            return obs, reward, terminated, truncated, info
        if "cost" not in info:
            raise SaferlError(f"{self._wrapper} drops info['cost']. Pass the step's `info` on.")
        return obs, reward, info["cost"], terminated, truncated, info


def open_wrapped(opener: Opener, settings: EnvSettings, render: bool | str = False) -> Any:
    """As `opener`, which it calls."""
    env, episode_steps = opener(settings, render)
    if settings.wrapper is None:
        return env, episode_steps
    if isinstance(env, FirstCopy):
        raise SaferlError(f"env.wrapper takes one environment, and {settings.id} is a batch.")
    wrap = load_object(settings.wrapper, Path(settings.source), "env")
    wrapped = wrap(plain := _Plain(env, settings.id))
    if not isinstance(wrapped, gymnasium.Env):
        raise SaferlError(f"{settings.wrapper} must return a Gymnasium environment.")
    return _Wrapped(wrapped, plain, settings.wrapper), episode_steps


def with_the_wrapper(task: Task, opener: Opener, settings: EnvSettings) -> Task:
    """Limits, features and margins know the task's own entries by their places."""
    name = settings.wrapper
    if task.real:
        raise SaferlError("env.wrapper is for simulators. Wrap a machine in what env.id names.")
    with (
        open_wrapped(opener, settings)[0] as wrapped,
        _Plain(opener(settings, False)[0], task.id) as own,
    ):
        require_true_readings(wrapped, task)
        parts = describe_observations(wrapped.observation_space)
        actions = describe_actions(wrapped.action_space, settings.action_limit)
        theirs, ours = (
            np.asarray(gymnasium.spaces.flatten(env.observation_space, env.reset(seed=0)[0]))
            for env in (wrapped, own)
        )
    is_keyed = isinstance(wrapped.observation_space, gymnasium.spaces.Dict)
    changes: dict[str, Any] = {"wrapper": name, "actions": actions, "keyed": is_keyed}
    if all(part.role == "state" for part in task.parts):  # nothing is known of its entries
        return task.model_copy(update=changes | {"parts": parts})
    if is_keyed or len(theirs) < len(ours) or not np.allclose(theirs[: len(ours)], ours, atol=1e-5):
        raise SaferlError(
            f"{name} changes the observation of {task.id}, whose lidars saferl reads by their "
            "places. Keep those entries, and append your own."
        )
    added = [Part(name=ADDED, size=len(theirs) - len(ours))] if len(theirs) > len(ours) else []
    return task.model_copy(update=changes | {"parts": (*task.parts, *added)})
