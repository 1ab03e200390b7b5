"""One row for each finished episode."""

from collections.abc import Sequence

import numpy as np

from saferl_core.datasets.transitions import Transitions

Episodes = dict[str, np.ndarray]
_SUMS = ("return", "length", "cost", "violations", "interventions", "shielded_violations")


class EpisodeLog:
    resumable = ("open", "finished", "violations")

    def __init__(self, envs: int, action_size: int, info_keys: Sequence[str]) -> None:
        self._info_keys = info_keys
        self.names = [
            *_SUMS,
            *(f"abs_action_{axis}" for axis in range(action_size)),
            *(f"info_{key}" for key in info_keys),
        ]
        self.open = np.zeros((envs, len(self.names)))
        self.finished = [np.zeros((0, 2 + len(self.names)))]
        self.violations = 0  # steps with a cost, in open episodes too

    def add(self, rows: np.ndarray, steps: Transitions) -> None:
        violated, intervened = steps.violated, steps.intervened
        sums = [steps.reward, np.ones(len(rows)), steps.cost, violated, intervened]
        sums += [violated & intervened, np.abs(steps.action)]
        self.open[rows] += np.column_stack(sums + [steps.extras[key] for key in self._info_keys])
        self.violations += int(violated.sum())

    def close(self, rows: np.ndarray, episodes: np.ndarray, total_steps: int) -> None:
        ends = np.full(len(rows), total_steps)
        self.finished.append(np.column_stack([episodes, ends, self.open[rows]]))
        self.open[rows] = 0

    def table(self) -> Episodes:
        """Sums over each episode, in the order of finishing. `end` is the run's step count then."""
        self.finished = [np.concatenate(self.finished)]
        return dict(zip(["episode", "end", *self.names], self.finished[0].T, strict=True))
