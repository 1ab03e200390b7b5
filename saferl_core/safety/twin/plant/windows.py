"""Whether earlier readings would show a state that the observation hides."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_core.common.layout import MAX_PAST
from saferl_core.datasets.held_out import hold_out
from saferl_core.datasets.past import with_past, without_past
from saferl_core.datasets.transitions import Transitions, TransitionsWithPast
from saferl_core.safety.twin.regression import ridge, std_of
from saferl_core.safety.twin.twin import Twin

_WINDOWS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, MAX_PAST)
# Of a step's standard deviation: a model that misses by less needs no more input.
_UNEXPLAINED = 0.25
_GAIN = 2.0  # how much a window must cut the error; filtering a noisy sensor gives at most √2
_NEARLY_BEST = 1.25  # times the best window's error: the shortest one within this is enough
_ROWS_PER_WEIGHT = 5  # fewer, and a window only fits noise
_MAX_ROWS = 20_000  # more make the regressions slower, and no surer


class Advice(NamedTuple):
    window: int | None  # that the data calls for
    hidden: list[str]  # entries that the twin's own window leaves unexplained, and that one not


def advise_window(twin: Twin, real: TransitionsWithPast) -> Advice:
    """From linear models with ever longer windows, on held-out episodes."""
    model, task = twin.model, twin.task
    steps = without_past(task, real[real.episode_order()][:_MAX_ROWS])
    longest = np.median(np.unique(steps.episode, return_counts=True)[1]) // 3
    weights = len(steps) // (_ROWS_PER_WEIGHT * (model.size + task.actions.size)) - 2
    windows = [window for window in _WINDOWS if window <= min(longest, weights)]
    if len(windows) < 2:
        return Advice(None, [])
    misses = torch.stack([_misses(twin, steps, window, windows[-1]) for window in windows])
    errors, typical = misses.square().mean(1).sqrt(), misses.abs().median(1).values
    # A few knocks, which no window foresees, must not hide what it gains on all other steps.
    errors = errors.fmin(errors[0] * typical / typical[0])
    best, own = errors.amin(0), model.dynamics.relative_error[: model.size]
    plain = errors[0] if task.window else errors[0].minimum(own)

    # A sensor's noise alternates. Misses that keep their sign add up, and any gain on them is real.
    lasting = ((misses[0, 1:] * misses[0, :-1]).sum(0) / misses[0].square().sum(0)).relu()
    gaining = plain > torch.where(lasting > 0, _NEARLY_BEST, _GAIN) * best
    added_up = plain * ((1 + lasting) / (1 - lasting)).sqrt()
    if not (gaining & (added_up > _UNEXPLAINED)).any():
        return Advice(None, [])
    excess = (errors / (_NEARLY_BEST * best).clamp(min=_UNEXPLAINED / 2))[:, gaining].amax(1)
    window = windows[int(excess.clamp(min=1).argmin())]
    hidden = (own.minimum(plain) > (_GAIN * best).clamp(min=_UNEXPLAINED)) & (window > task.window)
    return Advice(window, [model.outputs[index] for index in hidden.nonzero()[:, 0].tolist()])


def _misses(twin: Twin, steps: Transitions, window: int, longest: int) -> Tensor:
    """Of each entry's change [rows, entries], in its standard deviations. All windows meet the same
    rows."""
    model, task = twin.model, twin.task
    layout = replace(task.layout, window=window, history=max(window, task.history))
    rows = twin.teachable(with_past(task, steps, layout))
    entries, unforeseen = list(model.spec.entries), (*model.spec.held, *task.exogenous)
    moving = model.tensor([entry not in unforeseen for entry in entries])

    def problem(part: TransitionsWithPast) -> tuple[Tensor, Tensor]:
        readings = np.hstack([part.obs[:, layout.obs], part.obs[:, layout.readings]])
        readings = readings.reshape(len(part), -1, layout.obs_size)[..., entries]
        changes = model.tensor(np.diff(readings, axis=1).reshape(len(part), -1))
        regressors = [
            model.near(model.centres, model.tensor(readings[:, 0])),
            model.near(0.0, changes) if window else changes,
            model.tensor(np.hstack([part.action, part.obs[:, layout.actions]])),
        ]
        change = model.near(0.0, model.tensor((part.next_obs - part.obs)[:, entries]))
        return torch.cat(regressors, 1), change * moving

    (x, y), (test_x, test_y) = map(problem, hold_out(rows[rows.step >= longest]))
    mean, std = x.mean(0), std_of(x)
    weights = ridge((x - mean) / std, y)
    misses = (test_x - mean) / std @ weights[:-1] + weights[-1] - test_y
    return misses / std_of(y)
