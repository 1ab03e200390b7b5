"""Which entries the actions move, directly or through others, by the first data.

An entry is moved by some others if they help to predict its change, beyond what the rest of the
entries and their last changes do (Granger, 1969).
"""

import numpy as np
import torch

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import TransitionTable
from saferl_core.datasets.wraps import short_way
from saferl_core.safety.twin.regression import unexplained

_MOVED = 0.9  # of its error is left at most, for an entry that the machine may move
_PLAINLY_MOVED = 0.6  # the same, beyond doubt: filtering a noisy sensor leaves at least 0.7
# Of a change's standard deviation: a smaller error leaves nothing to explain, as for a clock.
_EXACT = 0.01
_ROWS_PER_WEIGHT = 10  # with fewer, any regressor seems to help
_MAX_ROWS = 20_000  # more make the regressions slower, and no surer


def changes_of(task: Task, steps: TransitionTable) -> np.ndarray:
    changes = (steps.next_obs - steps.obs)[:, task.layout.obs]
    return short_way(changes, np.array(task.periods, changes.dtype))


def refuse_what_actions_move(task: Task, first: TransitionTable) -> None:
    if not task.exogenous:
        return
    own = ~np.isin(np.arange(task.obs_size), task.exogenous)
    for entry in np.flatnonzero(~own & (_errors_left(task, first, own) < _PLAINLY_MOVED)):
        raise SaferlError(
            f"In the first data the machine plainly moves {task.entry_names[entry]}. Take it out "
            "of env.exogenous."
        )


def seemingly_exogenous(task: Task, steps: TransitionTable, entries: list[int]) -> list[str]:
    """Of these entries, those that no chain of effects joins to an action or a limited entry."""
    limited = [limit.entry for limit in task.limits if limit.entry is not None]
    moved = np.isin(np.arange(task.obs_size), limited)
    while not moved.all() and (more := ~moved & ~(_errors_left(task, steps, moved) > _MOVED)).any():
        moved |= more
    return [task.entry_names[entry] for entry in entries if not moved[entry]]


def _errors_left(task: Task, steps: TransitionTable, causes: np.ndarray) -> np.ndarray:
    """The share of each entry's error that is left, given these entries and the actions too. It is
    NaN if the steps are too few to tell."""
    steps = steps[steps.episode_order()][:_MAX_ROWS]
    rows = 1 + np.flatnonzero((np.diff(steps.episode) == 0) & (np.diff(steps.step) == 1))
    changes, obs = changes_of(task, steps), steps.obs[:, task.layout.obs]
    known = [obs[rows][:, ~causes], changes[rows - 1][:, ~causes]]
    more = [obs[rows][:, causes], changes[rows - 1][:, causes]]
    more += [steps.action[rows], steps.action[rows - 1]]
    if len(rows) < _ROWS_PER_WEIGHT * sum(part.shape[1] for part in known + more):
        return np.full(task.obs_size, np.nan)
    targets = torch.from_numpy(changes[rows])
    before, after = (
        unexplained(torch.from_numpy(np.hstack(parts)), targets) for parts in (known, known + more)
    )
    return torch.where(before > _EXACT * targets.std(0), after / before, 1.0).numpy()
