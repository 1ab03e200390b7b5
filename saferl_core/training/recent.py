"""An episode's return, cost and length at this point of a run, for its curves."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions

_POINTS = 100  # the most that one point looks back over


class Recent:
    """Many environments with long episodes finish none for a quarter of the run. So where fewer
    steps lie between two points than an episode has, a point is the mean a step, times an episode's
    length. That mean looks back over one episode, or the curve would rise and fall with each."""

    resumable = ("_sums", "_seen", "_time_limit")

    def __init__(self, task: Task, envs: int) -> None:
        self._task, self._envs, self._seen = task, envs, 0
        self._time_limit = 0 if task.length_is_a_guess else task.max_episode_steps
        # Of steps, rewards, costs and terminations, since each point. The newest come first.
        self._sums = np.zeros((_POINTS, 4))

    def add(self, steps: Transitions) -> None:
        cost = self._task.counted(steps.cost).sum()
        self._sums += len(steps), steps.reward.sum(), cost, steps.terminated.sum()
        if steps.truncated.any():  # a task may end its episodes sooner than it says
            self._time_limit = int(steps.step[steps.truncated].max()) + 1

    def take(self, finished: dict[str, np.ndarray]) -> dict[str, float]:
        """Of the steps since the last call, or of the last `window`. `finished` are all
        episodes so far, in their order."""
        sums, self._sums = self._sums, np.vstack([np.zeros(4), self._sums[:-1]])
        new = {name: finished[name][self._seen :] for name in ("return", "cost", "length")}
        self._seen = len(finished["return"])
        whole = [steps / self._envs >= self._length(ends, steps) > 0 for steps, _, _, ends in sums]
        if whole[0] and len(new["length"]) and new["length"].mean() <= sums[0, 0] / self._envs:
            means = {name: float(values.mean()) for name, values in new.items()}
            return means | {"window": float(sums[0, 0])}
        steps, reward, cost, ends = sums[whole.index(True) if any(whole) else -1].tolist()
        if not (length := self._length(ends, steps)):
            return {}
        means = {"return": length * reward / steps, "cost": length * cost / steps, "length": length}
        return means | {"window": steps}

    def _length(self, ends: float, steps: float) -> float:
        """That is expected, if each step ends the episode with the same chance. 0 if unknown."""
        if not ends:
            return float(self._time_limit) if steps else 0.0
        chance = ends / steps
        return float((1 - (1 - chance) ** (self._time_limit or np.inf)) / chance)
