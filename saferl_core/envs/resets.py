"""A task that begins anew inside `step` must still show the reading on which the episode ended."""

from typing import Any

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs.contract import Step

# Under which Gymnasium and Stable-Baselines3 hand it over.
_LAST_READING = ("final_obs", "final_observation", "terminal_observation")
_LEAP = 2.0  # times the largest ordinary step
_SUSPICIOUS = 3  # episodes in a row that end with a leap back to the start


def before_any_reset(step: Step) -> Step:
    if step.info.keys().isdisjoint(_LAST_READING) or not np.any([step.terminated, step.truncated]):
        return step
    obs = next((step.info[k] for k in _LAST_READING if step.info.get(k) is not None), step.obs)
    final = step.info.get("final_info")
    return step._replace(obs=obs, info={**step.info, **(final if isinstance(final, dict) else {})})


class HiddenResets:
    """For a task that does not hand it over. It may call its own `reset`, or only set its state."""

    def __init__(self, task: Task, count: int) -> None:
        self._task, self._last = task, np.zeros((count, task.obs_size), np.float32)
        self._lowest, self._highest = (
            np.full(task.obs_size, np.inf),
            np.full(task.obs_size, -np.inf),
        )
        self._largest_step, self._leaps = np.zeros(task.obs_size), 0
        self.calls = 0  # of the task's reset

    def count_calls(self, env: Any) -> None:
        inner = getattr(env, "unwrapped", env)
        if hasattr(inner, "__dict__") and callable(reset := getattr(inner, "reset", None)):
            inner.reset = _Counted(reset, self)

    def begin(self, rows: np.ndarray, obs: np.ndarray) -> None:
        self._last[rows] = obs
        self._lowest = np.minimum(self._lowest, obs.min(0))
        self._highest = np.maximum(self._highest, obs.max(0))

    def check(self, rows: np.ndarray, obs: np.ndarray, ended: np.ndarray) -> None:
        sizes, self._last[rows] = np.abs(obs - self._last[rows]), obs
        self._largest_step = step = np.maximum(self._largest_step, sizes[~ended].max(0, initial=0))
        for size, last in zip(sizes[ended], obs[ended], strict=True):
            at_a_start = ((last >= self._lowest - step) & (last <= self._highest + step)).all()
            leaps = at_a_start and ((size > _LEAP * step) & (step > 0)).any()
            self._leaps = self._leaps + 1 if leaps else 0
        if self._leaps >= _SUSPICIOUS:
            raise self.refusal()

    def refusal(self) -> SaferlError:
        return SaferlError(
            f"{self._task.id} resets itself within step, and so hides the reading that its limits "
            "must be judged on. Return that reading, and leave the reset to saferl, or put it in "
            "info['final_obs']."
        )


class _Counted:
    def __init__(self, reset: Any, counter: HiddenResets) -> None:
        self.__wrapped__, self._counter = reset, counter

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._counter.calls += 1
        return self.__wrapped__(*arguments, **keywords)
