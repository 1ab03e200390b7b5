"""One row for each finished episode."""

from collections.abc import Sequence

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.goals import goal_columns, reached_a_goal
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions, info_column

Episodes = dict[str, np.ndarray]
BROKEN, LEAST_MARGIN = "violations_of_", "least_margin_to_"  # before a limit's name
# What tells episodes apart: a number for the first observation, and three sums over the others.
FINGERPRINT = ("fingerprint_start", "fingerprint_0", "fingerprint_1", "fingerprint_2")
_SUMS = ("return", "length", "cost", "violations", "interventions", "shielded_violations")
_PATIENCE = 0.3  # of an episode's steps: so long without a goal is a stall


class EpisodeLog:
    resumable = ("open", "finished", "violations", "_waited")

    def __init__(self, task: Task, envs: int, info_keys: Sequence[str]) -> None:
        self._task, self._info_columns = task, list(map(info_column, info_keys))
        self._ranges = np.subtract(task.actions.high, task.actions.low).clip(min=1e-30)
        self._goal, self._waited = goal_columns(task), np.zeros(envs, int)
        self.has_goals = bool(self._goal)
        self.names = [
            *_SUMS,
            *(f"abs_action_{axis}" for axis in range(task.actions.size)),
            *self._info_columns,
            "action_change",
            *FINGERPRINT,
            *(["stalls"] if self._goal else []),
            *(f"{BROKEN}{name}" for name in task.limit_names),
        ]
        self._mixing = np.random.default_rng(0).normal(size=(task.obs_size, len(FINGERPRINT)))
        self._summed = len(self.names)
        self.names += [f"{LEAST_MARGIN}{name}" for name in task.limit_names]
        self._blank = np.where(np.arange(len(self.names)) < self._summed, 0, np.inf)
        self.open = np.tile(self._blank, (envs, 1))
        self.finished = [np.zeros((0, 2 + len(self.names)))]
        self.violations = 0  # steps with a cost, in open episodes too

    def add(self, rows: np.ndarray, steps: Transitions, previous_action: np.ndarray) -> None:
        violated, intervened = steps.violated, steps.intervened
        sums = [
            steps.reward,
            np.ones(len(rows)),
            self._task.counted(steps.cost),
            violated,
            intervened,
        ]
        sums += [violated & intervened, np.abs(steps.action)]
        sums += [steps.extras[name] for name in self._info_columns]
        change = (np.abs(steps.action - previous_action) / self._ranges).mean(1)
        sums.append(change * (steps.step > 0))
        sums.append((steps.obs * self._mixing[:, 0]).sum(1) * (steps.step == 0))
        sums.append(np.sin(steps.next_obs @ self._mixing[:, 1:] + steps.step[:, None]))
        if self._goal:
            sums.append(self._stalls_now(self._goal, rows, steps))
        margins, summed = margins_of(self._task, steps), self._summed
        self.open[rows, :summed] += np.column_stack([*sums, (margins < 0) & violated[:, None]])
        self.open[rows, summed:] = np.minimum(self.open[rows, summed:], margins)
        self.violations += int(violated.sum())

    def close(self, rows: np.ndarray, episodes: np.ndarray, total_steps: int) -> None:
        ends = np.full(len(rows), total_steps)
        self.finished.append(np.column_stack([episodes, ends, self.open[rows]]))
        self.open[rows] = self._blank

    def table(self) -> Episodes:
        """Sums over each episode, in the order of finishing. `end` is the run's step count then."""
        self.finished = [np.concatenate(self.finished)]
        return dict(zip(["episode", "end", *self.names], self.finished[0].T, strict=True))

    def _stalls_now(self, goal: slice, rows: np.ndarray, steps: Transitions) -> np.ndarray:
        waited = self._waited[rows] * (steps.step > 0) + 1
        self._waited[rows] = waited * ~reached_a_goal(goal, steps.obs, steps.next_obs)
        stalls: np.ndarray = waited == round(_PATIENCE * self._task.max_episode_steps)
        return stalls
