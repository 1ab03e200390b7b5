"""Gymnasium-style environments, stepped one after another in this process."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.task import Task
from saferl_core.envs.interface import RENDERING_CURE, CannotRender, Envs, Outcome
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.spaces import flatten, native_action

Opener = Callable[[EnvSettings, bool], tuple[Any, int]]


def split_step(result: Sequence[Any], task_id: str) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Five or six values as six: obs, reward, cost (or None), terminated, truncated, info."""
    if len(result) not in (5, 6):
        raise SaferlError(
            f"{task_id}'s step returned {len(result)} values. Return (obs, reward, terminated, "
            "truncated, info), with or without a cost in third place."
        )
    obs, reward, *cost, terminated, truncated, info = result
    return obs, reward, cost[0] if cost else None, terminated, truncated, info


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
        self._cost_key, self._info_keys, self._obs_size = (
            settings.cost_key,
            info_keys,
            task.obs_size,
        )
        self._envs = [open_env(settings, render)[0] for _ in range(count)]

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        envs = [self._envs[row] for row in rows]
        return np.stack(
            [
                self._observation(env, env.reset(seed=int(seed))[0])
                for env, seed in zip(envs, seeds, strict=True)
            ]
        )

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        steps = [self._step(self._envs[r], action) for r, action in zip(rows, actions, strict=True)]
        obs = np.stack([obs for obs, _ in steps])
        reward, cost, terminated, truncated, *info = np.array([n for _, n in steps], np.float32).T
        named = dict(zip(self._info_keys, info, strict=True))
        self._outcome = Outcome(obs, reward, cost, terminated > 0, truncated > 0, named)

    def finish_step(self) -> Outcome:
        return self._outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        frames = [Image.fromarray(self._frame(self._envs[row])) for row in rows]
        return np.stack([np.asarray(ImageOps.pad(frame, (size, size))) for frame in frames])

    def close(self) -> None:
        for env in self._envs:
            if hasattr(env, "close"):
                env.close()

    def _step(self, env: Any, action: np.ndarray) -> tuple[np.ndarray, list[float]]:
        result = env.step(native_action(env.action_space, action))
        obs, reward, cost, terminated, truncated, info = split_step(result, self.task.id)
        cost = self._cost(cost, info)
        named = {"reward": reward, "cost": cost, "terminated": terminated, "truncated": truncated}
        numbers = [self._number(name, value) for name, value in named.items()]
        for key in self._info_keys:
            numbers.append(
                self._number(
                    key,
                    self._from_info(
                        info,
                        key,
                        "env.limits" if key in self.task.info_keys else "evaluate.info_keys",
                    ),
                )
            )
        return self._observation(env, obs), numbers

    def _cost(self, returned: Any, info: dict[str, Any]) -> Any:
        rule = self.task.violation
        if rule == "limits":  # whatever cost the task has counts too
            named = self._cost_key != "cost" or (returned is None and "cost" in info)
            rule = "info" if named else "none" if returned is None else "cost"
        if rule == "cost" and returned is None:
            raise SaferlError(
                f"env.violation is cost, but {self.task.id}'s step returns five values. "
                "Use info, termination or limits."
            )
        if rule == "info":
            return self._from_info(info, self._cost_key, "env.cost_key")
        return returned if rule == "cost" else 0

    def _from_info(self, info: dict[str, Any], key: str, setting: str) -> Any:
        if key not in info:
            raise SaferlError(
                f"{setting} names {key!r}, but {self.task.id}'s info holds {sorted(info)}. "
                "Name one of those, or set the key at every step."
            )
        return info[key]

    def _number(self, name: str, value: Any) -> float:
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf" or not abs(array.item()) < 3e38:
            raise SaferlError(
                f"{self.task.id} returned {value!r:.80} as its {name}. Return one finite number."
            )
        return float(array.item())

    def _observation(self, env: Any, obs: Any) -> np.ndarray:
        flat = flatten(env.observation_space, obs)
        if len(flat) != self._obs_size:
            raise SaferlError(
                f"{self.task.id} returned {len(flat)} observations, but its observation_space "
                f"declares {self._obs_size}. Make them agree."
            )
        if not np.isfinite(flat).all():
            index = int(np.flatnonzero(~np.isfinite(flat))[0])
            raise SaferlError(
                f"{self.task.id} returned {flat[index]} as observation entry {index}. "
                "Its observations must be finite."
            )
        return flat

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
