"""What counts as a violation, and what it does to the episode, on every backend."""

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs.interface import Envs, Outcome
from saferl_core.envs.settings import EnvSettings


def check_bounds(settings: EnvSettings, task: Task) -> None:
    if task.violation == "bounds" and not settings.bounds:
        raise SaferlError(
            "env.violation is bounds, so list some in env.bounds: [entry, low, high]."
        )
    for index, low, high in settings.bounds:
        if index not in range(task.obs_size):
            raise SaferlError(
                f"env.bounds names entry {index}, but {task.id} has 0 to {task.obs_size - 1}."
            )
        if low is not None and high is not None and low >= high:
            raise SaferlError(f"env.bounds for entry {index:.0f} must be [entry, low, high].")


class RuledEnvs(Envs):
    def __init__(self, simulators: Envs, settings: EnvSettings) -> None:
        self.simulators, self.task, self.count = simulators, simulators.task, simulators.count
        self.resumable = ("simulators",) if simulators.resumable else ()
        self._ends_episode = settings.violation_ends_episode
        # A missing bound becomes NaN, which no comparison exceeds.
        entries, self._low, self._high = np.array(settings.bounds, float).reshape(-1, 3).T
        self._entries = entries.astype(int)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self.simulators.reset(rows, seeds)

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self.simulators.start_step(rows, actions)

    def finish_step(self) -> Outcome:
        outcome = self.simulators.finish_step()
        if self.task.violation == "bounds":
            watched = outcome.next_obs[:, self._entries]
            outside = (watched < self._low) | (watched > self._high)
            outcome.cost = outside.any(1).astype(np.float32)
        elif self.task.violation == "termination":
            outcome.cost = outcome.terminated.astype(np.float32)
        elif self.task.violation == "none":
            outcome.cost = np.zeros_like(outcome.cost)
        if self._ends_episode:
            outcome.terminated = outcome.terminated | (outcome.cost > 0)
        return outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        return self.simulators.render(rows, size)

    def close(self) -> None:
        self.simulators.close()
