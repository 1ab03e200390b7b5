"""The online learner's memory: raw transitions in a ring, each linked to its successor."""

from collections.abc import Iterator

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.parquet import GROUP_ROWS
from saferl_core.datasets.past import without_past
from saferl_core.datasets.transitions import Transitions, TransitionsWithPast, info_column


class Replay:
    resumable = ("table", "successor", "added", "_open", "_rng")

    def __init__(self, task: Task, capacity: int, envs: int, rng: np.random.Generator) -> None:
        self.capacity, self._task, self._rng = capacity, task, rng
        self.table = TransitionsWithPast.zeros(capacity, task.layout.size, task.actions.size)
        for key in task.info_keys:
            self.table.extras[info_column(key)] = np.zeros(capacity, np.float32)
        self.successor = np.full(capacity, -1)  # a newer row, so it is never overwritten first
        self.added = 0
        self._open = np.full(envs, -1)  # each open episode's latest step, counted as `added` is

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, envs: np.ndarray, steps: TransitionsWithPast) -> None:
        numbers = self.added + np.arange(len(steps))
        self.added += len(steps)
        rows, before = numbers % self.capacity, self._open[envs]
        self.table[rows], self.successor[rows] = steps, -1
        linked = self._still_held(before)
        self.successor[before[linked] % self.capacity] = rows[linked]
        self._open[envs] = np.where(steps.ended, -1, numbers)

    def truncate_open_episodes(self) -> None:
        self.table.truncated[self._open[self._still_held(self._open)] % self.capacity] = True
        self._open[:] = -1

    def draw(self, count: int) -> np.ndarray:
        return self._rng.integers(len(self), size=count)

    def windows(self, rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row and its successors [rows, length], and which of them exist. A window that is
        cut short repeats its last row."""
        window, valid = [rows], [np.ones(len(rows), bool)]
        for _ in range(length - 1):
            following = self.successor[window[-1]]
            valid.append(following >= 0)
            window.append(np.where(valid[-1], following, window[-1]))
        return np.stack(window, 1), np.stack(valid, 1)

    def finished_rows(self, newest: int) -> np.ndarray:
        """Of the `newest` rows, those whose episode has ended, oldest first."""
        rows = np.arange(self.added - min(newest, len(self)), self.added) % self.capacity
        episodes = self.table.episode[rows]
        ended = self.table.terminated[rows] | self.table.truncated[rows]
        return rows[np.isin(episodes, episodes[ended])]

    def by_episode(self) -> Iterator[Transitions]:
        """As they are stored."""
        order = self.table[: len(self)].episode_order()
        for start in range(0, len(order), GROUP_ROWS):
            yield without_past(self._task, self.table[order[start : start + GROUP_ROWS]])

    def _still_held(self, numbers: np.ndarray) -> np.ndarray:
        return numbers >= max(0, self.added - self.capacity)
