"""An episode's return, cost and length at this point of a run, for its curves."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions


class Recent:
    """Many copies with long episodes finish none for a quarter of the run. So where fewer steps lie
    between two points than an episode has, a point is their mean a step, times an episode's length.
    """

    resumable = ("_sums", "_seen", "_time_limit")

    def __init__(self, task: Task, envs: int) -> None:
        self._envs, self._seen = envs, 0
        self._time_limit = 0 if task.length_is_a_guess else task.max_episode_steps
        self._sums = np.zeros(4)  # of steps, rewards, costs and terminations

    def add(self, steps: Transitions) -> None:
        self._sums += len(steps), steps.reward.sum(), steps.cost.sum(), steps.terminated.sum()
        if steps.truncated.any():  # a task may end its episodes sooner than it says
            self._time_limit = int(steps.step[steps.truncated].max()) + 1

    def take(self, finished: dict[str, np.ndarray]) -> dict[str, float]:
        """Of the steps since the last call. `finished` are all episodes so far, in their order."""
        (steps, reward, cost, ends), self._sums = self._sums.tolist(), np.zeros(4)
        new = {name: finished[name][self._seen :] for name in ("return", "cost", "length")}
        self._seen = len(finished["return"])
        if len(new["length"]) and new["length"].mean() <= steps / self._envs >= self._length(
            ends, steps
        ):
            return {name: float(values.mean()) for name, values in new.items()}
        if not (length := self._length(ends, steps)):
            return {}
        return {"return": length * reward / steps, "cost": length * cost / steps, "length": length}

    def _length(self, ends: float, steps: float) -> float:
        """That is expected, if each step ends the episode with the same chance. 0 if unknown."""
        if not ends:
            return float(self._time_limit) if steps else 0.0
        chance = ends / steps
        return float((1 - (1 - chance) ** (self._time_limit or np.inf)) / chance)
