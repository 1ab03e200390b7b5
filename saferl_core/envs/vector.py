"""The user's own `gymnasium.vector.VectorEnv`, as a batch of copies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from saferl_core.common.task import Task
from saferl_core.envs import contract
from saferl_core.envs.interface import CannotRender
from saferl_core.envs.local import LocalEnvs, Opener
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import native_action


class FirstCopy:
    """Of a VectorEnv, as one task, so that it can be described like any other."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.close = vector, vector.close
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int) -> tuple[Any, dict[str, Any]]:
        return self.reset_all(seed)[0], {}

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, reward, _, terminated, truncated, info = next(
            self.step_all([action] * self.vector.num_envs)
        )
        return obs, reward, terminated, truncated, info

    def reset_all(self, seed: int) -> list[Any]:
        return list(iterate(self.vector.observation_space, self.vector.reset(seed=seed)[0]))

    def step_all(self, actions: Sequence[Any]) -> Iterator[contract.Step]:
        vector, space = self.vector, self.action_space
        batch = np.array(actions, space.dtype)
        observations, rewards, terminated, truncated, info = vector.step(batch)
        resets = vector.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP
        for row, obs in enumerate(iterate(vector.observation_space, observations)):
            own = _info_of(info, row)
            if resets and (terminated[row] or truncated[row]):
                obs, own = info["final_obs"][row], _info_of(info.get("final_info", {}), row)
            yield contract.Step(obs, rewards[row], None, terminated[row], truncated[row], own)


def _info_of(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    """A key's mask is under its name with a leading underscore."""
    return {
        key: values[row]
        for key, values in info.items()
        if np.ndim(values) and not key.startswith("_") and info.get(f"_{key}", {row: True})[row]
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
        self.count = count

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        with self._containment.calls():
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
        self._gather([self._checked(first.observation_space, steps[row]) for row in rows.tolist()])

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A VectorEnv is not filmed.")
