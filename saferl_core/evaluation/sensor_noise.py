"""Limits are judged on readings, so a noisy sensor can hide a crossing."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.margins import limited_value
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.rollout.episodes import LEAST_MARGIN, Episodes

NOISE_MARGIN = 3.0  # standard deviations, by which a reading must clear its limit
_ROWS_FOR_EACH_WEIGHT = 5  # of the regression, or its residuals would say nothing
_SIGNIFICANT = 2.0  # standard errors of the estimated variance
_ROUNDING = 1e-5  # of a reading's size, as it is stored in float32


def sensor_noise(task: Task, steps: Transitions) -> dict[str, float]:
    """The standard deviation of each limited value's noise, where it has any.

    A disturbance of the machine shows in one change of a reading. A sensor's error shows in two,
    with opposite signs, and so in their autocovariance. A machine that holds still shows that in
    its raw changes. One that moves shows it in what a linear model misses of them: the errors'
    second differences are 1, -2, 1, whose autocovariance at lag 2 is the sensor's variance.
    """
    steps = steps[steps.episode_order()]
    inputs = np.column_stack([steps.obs, steps.action, np.ones(len(steps))]).astype(float)
    follows = np.diff(steps.keys()) == 1
    five_in_a_row = steps.keys()[4:] - steps.keys()[:-4] == 4
    if five_in_a_row.sum() < _ROWS_FOR_EACH_WEIGHT * inputs.shape[1]:
        return {}
    info = {key: steps.extras[info_column(key)] for key in task.info_keys}
    found = {}
    for limit in task.limits:
        values = limited_value(task, limit, steps.next_obs, info)
        changes = np.diff(values)
        missed = changes - inputs[1:] @ np.linalg.lstsq(inputs[1:][follows], changes[follows])[0]
        second = np.diff(missed)
        at_rest = _significant_mean(-(changes[1:] * changes[:-1])[follows[1:] & follows[:-1]])
        moving = _significant_mean((second[2:] * second[:-2])[five_in_a_row])
        # No model can foresee noise, so there is no more of it than this one misses.
        variance = min(max(at_rest, moving), missed[follows].var())
        if variance > (_ROUNDING * np.abs(values).max()) ** 2:
            found[limit.name] = float(variance**0.5)
    return found


def _significant_mean(products: np.ndarray) -> float:
    mean, error = products.mean(), products.std() / len(products) ** 0.5
    return float(mean) if mean > _SIGNIFICANT * error else 0.0


def are_too_near(episodes: Episodes, noise: dict[str, float]) -> np.ndarray:
    """The episodes without a violation that may have had one, for all that the readings show."""
    near = np.zeros(len(episodes["violations"]), bool)
    for name, std in noise.items():
        near |= episodes[LEAST_MARGIN + name] < NOISE_MARGIN * std
    return near & (episodes["violations"] == 0)
