"""Telling a failed sensor from a moving machine, by a linear twin of the real steps so far."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.past import first_inputs, with_past
from saferl_core.datasets.transitions import Transitions

_ROWS_PER_WEIGHT = 10  # with fewer, the largest error so far says little about the next
_MAX_ROWS = 30_000  # the last steps; more would only slow the check's fit
_SLOW = 0.9  # an entry that stays as it is in this share of steps may be a set point
_TICKS = 10  # of a sensor's resolution, which a frozen one must have missed
_ERRORS = 3.0  # times the model's largest error, by which it may be wrong about a step
_SURE = 0.5  # of an expected change, which allows for what a linear model lacks
_EXPLAINED = 0.5  # of a change's deviation: a model that misses by more expects nothing
_NOISY = -0.2  # correlation of one step's error with the next; pure sensor noise gives -0.5
_REPEATS = 3  # in a row, of a noisy sensor that has never repeated itself so
_JUMP = 4.0  # times the most that an action, or any step so far, has moved an entry


class FirstCheck:
    """Until there is a model: a machine in motion does not freeze in all its readings at once. One
    that meets an end stop has a speed of exactly 0."""

    def __init__(self, task: Task) -> None:
        self._names = np.array(task.entry_names)

    def begin(self, obs: np.ndarray) -> None:
        self._last, self._moving, self._repeats = obs[0], np.ones(obs.shape[1], bool), -1

    def expect(self, action: np.ndarray) -> None:
        """It knows nothing of actions."""

    def fault_in(self, reading: np.ndarray) -> str | None:
        change, self._last = np.abs(reading[0] - self._last), reading[0]
        if change.any():  # a coarse sensor repeats itself in motion too, and so drops out
            self._moving &= change > _TICKS * np.spacing(np.abs(self._last))
            self._repeats = 0
            return None
        self._repeats += self._repeats >= 0
        if self._repeats < _REPEATS or self._moving.sum() < 2 or not self._last[self._moving].all():
            return None
        return f"The sensors {' and '.join(self._names[self._moving])} are frozen, in full motion"


class SensorCheck:
    """`steps` hold no past. Only `varied` ones show what an action can do, and so a jump."""

    def __init__(self, task: Task, steps: Transitions, varied: bool) -> None:
        self._task, layout = task, task.layout
        steps = with_past(task, steps[-_MAX_ROWS:])
        steps = steps[steps.step >= layout.depth]
        regressors = np.hstack([steps.obs, steps.action]).astype(float)
        changes = (steps.next_obs - steps.obs)[:, layout.obs].astype(float)
        self.ready = len(steps) >= _ROWS_PER_WEIGHT * (regressors.shape[1] + 1)
        if not self.ready:
            return
        self._mean, deviation = regressors.mean(0), regressors.std(0).clip(min=1e-12)
        x = np.column_stack([(regressors - self._mean) / deviation, np.ones(len(regressors))])
        inverse = np.linalg.inv(x.T @ x + 1e-6 * len(x) * np.eye(x.shape[1]))
        weights = inverse @ x.T @ changes
        self._slopes, self._offset = weights[:-1] / deviation[:, None], weights[-1]
        # How far a step lies from the data, as a multiple of the furthest in it (its leverage).
        furthest = ((x @ inverse) * x).sum(1).max()
        self._novelty = inverse[:-1, :-1] / np.outer(deviation, deviation) / furthest
        sizes = np.abs(changes)
        watched = (sizes == 0).mean(0) <= _SLOW
        watched[[limit.entry for limit in task.limits if limit.entry is not None]] = True
        watched &= sizes.any(0)
        misses = x @ weights - changes
        slack = np.where(watched, _ERRORS * np.abs(misses).max(0), np.inf)
        self._slack = np.where(misses.std(0) < _EXPLAINED * changes.std(0), slack, np.inf)
        persistence = (misses[1:] * misses[:-1]).sum(0) / np.square(misses).sum(0).clip(min=1e-300)
        self._noisy = (persistence < _NOISY) & ((sizes == 0).mean(0) < 1e-3)
        self._noisy &= misses.std(0) > 1e-4 * np.abs(steps.obs[:, layout.obs]).max(
            0
        )  # not rounding
        self._unseen = _TICKS * np.where(sizes > 0, sizes, np.inf).min(0)
        spans = np.subtract(task.actions.high, task.actions.low)
        by_actions = spans @ np.abs(self._slopes[layout.size :])
        most = _JUMP * np.maximum(by_actions, sizes.max(0))
        span = np.ptp(steps.obs[:, layout.obs], axis=0)
        self._jump = np.maximum.reduce([most, slack, span / 4]) + (0 if varied else np.inf)

    def begin(self, obs: np.ndarray) -> None:
        self._inputs = first_inputs(self._task.layout, self._task.actions, obs)
        (self._missed, self._repeats), self._steps = np.zeros((2, obs.shape[1])), 0

    def expect(self, action: np.ndarray) -> None:
        self._action = action
        regressors = np.concatenate([self._inputs[0], action[0]]) - self._mean
        self._expected = expected = regressors @ self._slopes + self._offset
        slack = self._slack * max(1.0, regressors @ self._novelty @ regressors) ** 0.5
        self._surely = np.sign(expected) * (_SURE * np.abs(expected) - slack).clip(min=0)

    def fault_in(self, reading: np.ndarray) -> str | None:
        """Of the reading that follows the expected step."""
        layout, expected = self._task.layout, self._expected
        change = reading[0] - self._inputs[0, layout.obs]
        self._inputs = np.hstack(layout.after(self._inputs, self._action, reading))
        self._steps += 1
        if self._steps <= layout.window:  # the model does not know what came before the episode
            return None
        self._missed = np.where(change == 0, self._missed + self._surely, 0)
        self._repeats = (self._repeats + 1) * (change == 0)
        frozen = (np.abs(self._missed) > self._unseen) | (self._noisy & (self._repeats >= _REPEATS))
        jumped = np.abs(change - expected) > self._jump
        if not (frozen.any() or jumped.any()):
            return None
        entry = int((frozen | jumped).argmax())
        sensor = f"The sensor {self._task.entry_names[entry]}"
        if frozen[entry]:
            return f"{sensor} is frozen at {reading[0, entry]:g}, though the machine must be moving"
        return f"{sensor} jumped by {change[entry]:g}, further than any action could move it"
