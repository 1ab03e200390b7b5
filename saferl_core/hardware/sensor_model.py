"""How sound sensors behave, by a linear regression on the steps so far."""

from typing import NamedTuple

import numpy as np
from scipy.special import erf

from saferl_core.common.task import Task
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.datasets.wraps import short_way

TICKS = 10  # of a sensor's resolution, which a frozen one must have missed
LEAST_REPEATS = 3  # in a row, before even the noisiest sensor is taken for frozen
_ROWS_PER_WEIGHT = 10  # with fewer, the largest error so far says little about the next
_SLOW = 0.9  # an entry that stays as it is in this share of steps may be a set point
_ERRORS = 3.0  # times the regression's largest error, by which it may be wrong
_SURE = 0.5  # of an expected change, which allows for what a linear model lacks
# Of a change's standard deviation: a regression that misses by more expects nothing.
_EXPLAINED = 0.5
_JUMP = 4.0  # times the most that an action, or any step so far, has moved an entry
_AVERAGED = 10  # steps, over which a sensor's noise cancels and a wrong gradient does not
_BLOCK = 50  # steps, each of which shows noise if there is any
_QUIETEST = 0.05  # the quantile of those blocks that is taken for the noise
_FLICKERS = 0.4  # ticks of noise; rounding alone gives 0.29, and lets a reading rest
_ROUNDING = 1e-5  # of a reading's size: a hundred times float32's own step
_CHANCE = 1e-9  # of so many repeats from a sound sensor, in each step
_LONGER = 3  # times a sound sensor's longest pause, or the most that it missed in one


class Forecast(NamedTuple):
    change: np.ndarray
    surely: np.ndarray  # the part of it that is beyond doubt


def can_be_learned(task: Task, steps: Transitions) -> bool:
    rows = int((steps.step >= task.layout.depth).sum())
    return rows >= _ROWS_PER_WEIGHT * (task.layout.size + task.actions.size + 1)


class SensorModel:
    """Only `varied` steps show what an action can do, and so a jump."""

    def __init__(self, task: Task, steps: Transitions, periods: np.ndarray, varied: bool) -> None:
        layout, steps = task.layout, steps[steps.episode_order()]
        self.lowest, self.highest = steps.next_obs.min(0), steps.next_obs.max(0)
        starts = steps.obs[np.unique(steps.episode, return_index=True)[1]]
        self.starts = starts.min(0), starts.max(0)
        self.rests_at_zero = (starts == 0).mean(0) > 0.5  # as a noisy speed may, at a standstill
        rows = with_past(task, steps)[steps.step >= layout.depth]
        readings = rows.obs[:, layout.obs].astype(float)
        changes = short_way(rows.next_obs[:, layout.obs] - readings, periods)
        misses = self._regress(np.hstack([rows.obs, rows.action]).astype(float), changes)
        sizes = np.abs(changes)
        self.tick = np.where(sizes > 0, sizes, np.inf).min(0)
        watched = (sizes == 0).mean(0) <= _SLOW
        watched[[limit.entry for limit in task.limits if limit.entry is not None]] = True
        watched &= sizes.any(0)

        drift = _averaged(misses)
        own = watched & ~np.isin(np.arange(task.obs_size), task.exogenous)  # others may do anything
        self.explained = own & (drift.std(0) < _EXPLAINED * _averaged(changes).std(0))
        self.std = changes.std(0).clip(min=1e-30)
        rounded = np.where(sizes.any(0), self.tick, 0) @ np.abs(self._coefficients[layout.obs]) / 2
        self._slack = np.where(self.explained, _ERRORS * np.abs(drift).max(0) + rounded, np.inf)

        inside = (readings > self.lowest) & (readings < self.highest) & (readings != 0)
        paused = (changes == 0) & inside
        surely = self._surely(changes + misses, self._slack)
        self.most_missed = np.maximum(TICKS * self.tick, _LONGER * _most_in_a_pause(surely, paused))
        # A sensor that is slower than the steps pauses all the time, whatever the machine does.
        gaps = [np.diff(np.flatnonzero(column)) - 1 for column in changes.T]
        self.usual_pause = np.array([np.median(them) if len(them) else 0.0 for them in gaps])
        self.noise = np.minimum(_noise(changes, inside, rows.episode), misses.std(0))
        flickers = (self.noise > _FLICKERS * self.tick) & watched
        flickers &= self.noise > _ROUNDING * np.abs(readings).max(0)
        with np.errstate(all="ignore"):  # for sensors that do not flicker
            repeats = np.log(_CHANCE) / np.log(erf(self.tick / (8**0.5 * self.noise)))
        longest = _LONGER * _most_in_a_pause(np.ones_like(changes), paused)
        self.most_repeats = np.where(flickers, np.maximum(repeats, longest), np.inf)
        self.most_repeats = self.most_repeats.clip(min=LEAST_REPEATS)

        spans = np.subtract(task.actions.high, task.actions.low)
        by_actions = spans @ np.abs(self._coefficients[layout.size :])
        most = _JUMP * np.maximum(by_actions, sizes.max(0))
        jump = np.maximum.reduce([most, _ERRORS * np.abs(misses).max(0), np.ptp(readings, 0) / 4])
        self.jump = np.where(own & varied, jump, np.inf)

    def forecast(self, inputs: np.ndarray, action: np.ndarray) -> Forecast:
        regressors = np.concatenate([inputs, action]) - self._mean
        change = regressors @ self._coefficients + self._offset
        novelty = max(1.0, regressors @ self._novelty @ regressors) ** 0.5
        return Forecast(change, self._surely(change, novelty * self._slack))

    def _regress(self, regressors: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Returns its errors."""
        self._mean, std = regressors.mean(0), regressors.std(0).clip(min=1e-12)
        x = np.column_stack([(regressors - self._mean) / std, np.ones(len(regressors))])
        inverse = np.linalg.inv(x.T @ x + 1e-6 * len(x) * np.eye(x.shape[1]))
        weights = inverse @ x.T @ changes
        self._coefficients, self._offset = weights[:-1] / std[:, None], weights[-1]
        # How far a step lies from the data, as a multiple of the furthest in it (its leverage).
        furthest = ((x @ inverse) * x).sum(1).max()
        self._novelty = inverse[:-1, :-1] / np.outer(std, std) / furthest
        return np.asarray(x @ weights - changes)

    @staticmethod
    def _surely(change: np.ndarray, slack: np.ndarray) -> np.ndarray:
        return np.asarray(np.sign(change) * (_SURE * np.abs(change) - slack).clip(min=0))


def _averaged(rows: np.ndarray) -> np.ndarray:
    sums = rows.cumsum(0)
    return np.asarray((sums[_AVERAGED:] - sums[:-_AVERAGED]) / _AVERAGED)


def _most_in_a_pause(values: np.ndarray, paused: np.ndarray) -> np.ndarray:
    """For each entry, the largest sum over a run of paused steps. A run that has not ended yet may
    be a fault, and is left out."""
    most = []
    for column, pauses in zip(values.T, paused.T, strict=True):
        sums = np.r_[0.0, (column * pauses).cumsum()[~pauses]]
        most.append(np.abs(np.diff(sums)).max(initial=0.0))
    return np.array(most)


def _noise(changes: np.ndarray, inside: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """The standard deviation of the roughness that never leaves a reading. Smooth motion vanishes
    from its third differences, and white noise has 20 times its variance there."""
    third, whole = np.diff(changes, 2, axis=0), episodes[2:] == episodes[:-2]
    found = []
    for column, usable in zip(third.T, inside[2:].T & whole, strict=True):
        blocks = np.array_split(column[usable], max(1, usable.sum() // _BLOCK))
        sizes = [np.sqrt(np.mean(block**2) / 20) if len(block) else 0.0 for block in blocks]
        found.append(np.quantile(sizes, _QUIETEST))
    return np.array(found)
