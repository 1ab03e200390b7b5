"""Gymnasium-style environments, stepped one after another in this process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from PIL import Image, ImageOps

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.task import Task
from saferl_core.envs import contract
from saferl_core.envs.containment import Cell, Containment
from saferl_core.envs.interface import RENDERING_CURE, CannotRender, Envs, Outcome
from saferl_core.envs.resets import HiddenResets, before_any_reset
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import native_action

Opener = Callable[[EnvSettings, bool | str], tuple[Any, int | None]]


class LocalEnvs(Envs):
    def __init__(
        self,
        open_env: Opener,
        task: Task,
        settings: EnvSettings,
        count: int,
        info_keys: Sequence[str],
        render: bool,
    ) -> None:
        self.task, self.count = task, count
        self._cost_key, self._info_keys = settings.cost_key, info_keys
        self._containment = Containment(settings)
        self._cells, self._envs = [Cell() for _ in range(count)], []
        with self._containment.calls():
            for cell in self._cells:
                cell.enter()
                self._envs.append(open_env(settings, render)[0])
        self._resets = None
        if any(limit.info is None for limit in task.limits):
            self._resets = HiddenResets(task, count)
            for env in self._envs:
                self._resets.count_calls(env)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        with self._containment.calls():
            obs = self._first_observations(rows, seeds)
        if self._resets:
            self._resets.begin(rows, obs)
        return obs

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        with self._containment.calls(), self._containment.deadline(len(rows)):
            steps = [self._step(row, action) for row, action in zip(rows, actions, strict=True)]
        self._gather(rows, steps)

    def _gather(self, rows: np.ndarray, steps: list[tuple[np.ndarray, list[float]]]) -> None:
        obs = np.stack([obs for obs, _ in steps])
        reward, cost, terminated, truncated, *info = np.array([n for _, n in steps], np.float32).T
        named = dict(zip(self._info_keys, info, strict=True))
        self._outcome = Outcome(obs, reward, cost, terminated > 0, truncated > 0, named)
        if self._resets:
            self._resets.check(rows, obs, terminated + truncated > 0)

    def finish_step(self) -> Outcome:
        return self._outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        frames = [Image.fromarray(self._frame(self._envs[row])) for row in rows]
        return np.stack([np.asarray(ImageOps.pad(frame, (size, size))) for frame in frames])

    def close(self) -> None:
        for env in self._envs:
            if hasattr(env, "close"):
                env.close()

    def _first_observations(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return np.stack([self._reset(r, int(seed)) for r, seed in zip(rows, seeds, strict=True)])

    def _reset(self, row: int, seed: int) -> np.ndarray:
        env, self._cells[row] = self._envs[row], Cell(seed)
        self._cells[row].enter()
        obs = contract.reset(env, seed, self.task.id)
        return contract.observation_row(self.task, env.observation_space, obs)

    def _step(self, row: int, action: np.ndarray) -> tuple[np.ndarray, list[float]]:
        env = self._envs[row]
        self._cells[row].enter()
        resets = self._resets.calls if self._resets else 0
        returned = contract.step(env, native_action(env.action_space, action), self.task.id)
        result = before_any_reset(returned)
        if self._resets and self._resets.calls > resets and result is returned:
            raise self._resets.refusal()
        return self._checked(env.observation_space, result)

    def _checked(self, space: Space, result: contract.Step) -> tuple[np.ndarray, list[float]]:
        obs, reward, cost, terminated, truncated, info = result
        cost = self._cost(cost, info)
        named = {"reward": reward, "cost": cost, "terminated": terminated, "truncated": truncated}
        numbers = [contract.one_number(self.task.id, name, value) for name, value in named.items()]
        for key in self._info_keys:
            numbers.append(
                contract.one_number(
                    self.task.id,
                    key,
                    self._from_info(
                        info,
                        key,
                        "env.limits" if key in self.task.info_keys else "An info_keys list",
                    ),
                )
            )
        return contract.observation_row(self.task, space, obs), numbers

    def _cost(self, returned: Any, info: Mapping[str, Any]) -> Any:
        rule = self.task.violation
        if rule == "limits":  # whatever cost the task has counts too
            named = self._cost_key != "cost" or (returned is None and "cost" in info)
            rule = "info" if named else "none" if returned is None else "cost"
        if self.task.cost_is_a_guess and (returned is not None or "cost" in info):
            raise SaferlError(
                f"{self.task.id} reports info['cost'] at some steps, and did not at its first, so "
                "it was taken to have no violations. Set that key at every step, to 0 for none."
            )
        if rule == "cost" and returned is None:
            raise SaferlError(
                f"env.violation is cost, but {self.task.id}'s step returns five values. "
                "Use info, termination or limits."
            )
        if rule == "info":
            return self._from_info(info, self._cost_key, "env.cost_key")
        return returned if rule == "cost" else 0

    def _from_info(self, info: Mapping[str, Any], key: str, setting: str) -> Any:
        if key not in info:
            raise SaferlError(
                f"{setting} names {key!r}, but {self.task.id}'s info holds {sorted(info)}. "
                "Name one of those, or set the key at every step."
            )
        return info[key]

    def _frame(self, env: Any) -> np.ndarray:
        try:
            frame = env.render() if hasattr(env, "render") else None
        except NotImplementedError:
            frame = None
        except Exception as error:  # a missing library or display shows up as any kind of error
            raise CannotRender(f"Rendering failed: {one_line(error)}. {RENDERING_CURE}") from error
        if not isinstance(frame, np.ndarray):
            raise CannotRender(f"{self.task.id} needs a render() that returns an RGB array.")
        return frame.astype(np.uint8)
