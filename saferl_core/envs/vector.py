"""The user's own `gymnasium.vector.VectorEnv`, as parallel environments."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs import contract
from saferl_core.envs.interface import CannotRender
from saferl_core.envs.local import LocalEnvs, Opener
from saferl_core.envs.resets import HiddenResets, before_any_reset
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import native_action


class FirstCopy:
    """Of a VectorEnv, as one task, so that it can be described like any other."""

    def __init__(self, vector: VectorEnv, task_id: str) -> None:
        self.vector, self.close, inner = vector, vector.close, vector.unwrapped
        self._task_id = task_id
        mode = getattr(inner, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        self._resets_by_hand = mode in (AutoresetMode.DISABLED, AutoresetMode.DISABLED.value)
        if self._resets_by_hand and not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            raise SaferlError(
                f"{task_id} has the autoreset mode Disabled. Use NextStep or SameStep."
            )
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int) -> tuple[Any, dict[str, Any]]:
        return self.reset_all(seed)[0], {}

    def step(self, action: Any) -> tuple[Any, ...]:
        return tuple(self.step_all([action] * self.vector.num_envs)[0])

    def reset_all(self, seed: int) -> list[Any]:
        return list(iterate(self.vector.observation_space, self.vector.reset(seed=seed)[0]))

    def step_all(self, actions: Sequence[Any]) -> list[contract.Step]:
        vector, space = self.vector, self.action_space
        batch = np.array(actions, space.dtype)
        observations, rewards, costs, terminated, truncated, info = contract.step(
            vector, batch, self._task_id
        )
        steps = []
        for row, obs in enumerate(iterate(vector.observation_space, deepcopy(observations))):
            flags = terminated[row], truncated[row]
            own, cost = _info_of(info, row), None if costs is None else costs[row]
            steps.append(before_any_reset(contract.Step(obs, rewards[row], cost, *flags, own)))
        if self._resets_by_hand and (ended := terminated | truncated).any():
            vector.reset(options={"reset_mask": ended})
        return steps


def _info_of(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    """A key's mask is under its name with a leading underscore."""
    return {
        key: _info_of(values, row) if isinstance(values, Mapping) else values[row]
        for key, values in info.items()
        if (isinstance(values, Mapping) or np.ndim(values))
        and not key.startswith("_")
        and info.get(f"_{key}", {row: True})[row]
    }


class VectorEnvs(LocalEnvs):
    """Not every VectorEnv can reset one copy, so episodes begin together. A copy whose episode has
    ended idles at the middle action, in no episode, until the others have too."""

    in_lockstep = True

    def __init__(
        self, open_env: Opener, task: Task, settings: EnvSettings, count: int, keys: Sequence[str]
    ) -> None:
        super().__init__(open_env, task, settings, 1, keys, render=False)
        self._width = self._envs[0].vector.num_envs
        with self._containment.calls():
            self._envs += [
                open_env(settings, False)[0] for _ in range(self._width, count, self._width)
            ]
        self.count, self._resets = count, self._resets and HiddenResets(task, count)

    def _first_observations(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        batches = zip(self._envs, seeds[:: self._width].tolist(), strict=False)
        firsts = [obs for env, seed in batches for obs in env.reset_all(seed)]
        space = self._envs[0].observation_space
        return np.stack([contract.observation_row(self.task, space, firsts[row]) for row in rows])

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        first, width = self._envs[0], self._width
        wanted = np.tile(self.task.actions.middle, (len(self._envs) * width, 1))
        wanted[rows] = actions
        native = [native_action(first.action_space, action) for action in wanted]
        steps: dict[int, contract.Step] = {}
        with self._containment.calls(), self._containment.deadline(len(rows)):
            for start in np.unique(rows // width * width).tolist():
                found = self._envs[start // width].step_all(native[start : start + width])
                steps |= dict(enumerate(found, start))
        space = first.observation_space
        self._gather(rows, [self._checked(space, steps[row]) for row in rows.tolist()])

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A VectorEnv is not filmed.")
