"""Confidence bounds on an episode's mean cost, by betting (Waudby-Smith and Ramdas, 2024).

Costs are often 0 and seldom huge. Student's t is then sure of a mean that it has not seen the half
of. These bounds hold for any distribution on [0, ceiling], and however often one looks.

A gambler stakes a fixed share of their wealth on each episode, at odds that are fair if the mean is
m. If it is, they multiply their wealth by 1 / α with a chance of at most α. So every m under which
they did is ruled out.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from saferl_core.common.task import Task

_RISK = 0.05  # of each bound
# The wealth is split between several stakes. A whole stake is the best where costs are far below
# the ceiling, as they mostly are.
_STAKES = np.array([1.0, 0.5, 0.25, 0.1, 0.03])
_SHARES = np.array([0.8, 0.08, 0.06, 0.04, 0.02])
# Where nothing bounds a step's cost, an episode is taken to cost up to this many limits. That is
# the ratio of Safety-Gymnasium's 1,000 steps to its limit of 25.
_CEILING_IN_LIMITS = 40
_MOST_EPISODES = 10**7


def cost_ceiling(costs: np.ndarray, task: Task, limit: float | None) -> float:
    """The most that an episode is assumed to cost."""
    ceiling = float(task.max_episode_steps)
    if task.violation not in ("bounds", "termination"):  # under which a step costs 0 or 1
        ceiling = max(ceiling, _CEILING_IN_LIMITS * (limit or 0))
    return max(ceiling, float(costs.max()))


def upper_cost_bound(costs: np.ndarray, ceiling: float) -> float:
    return ceiling - lower_cost_bound(ceiling - costs.clip(min=0))


def lower_cost_bound(costs: np.ndarray) -> float:
    """It needs no ceiling."""
    costs = costs.clip(min=0)
    mean = float(costs.mean())
    least = 1e-9 * mean
    evidence = _evidence_against(costs)
    if not mean or evidence(least) < 0:
        return 0.0
    return float(brentq(evidence, least, mean))


def episodes_needed_for(costs: np.ndarray, ceiling: float, limit: float) -> int | None:
    """About how many like these would show a mean of at most `limit`. None, if no number would."""
    if costs.mean() >= limit or limit >= ceiling:
        return None
    growth = _log_wealth(ceiling - costs.clip(min=0), ceiling - limit) / len(costs)
    needed = -np.log(_RISK * _SHARES[growth > 0]) / growth[growth > 0]
    return int(np.ceil(needed.min())) if len(needed) and needed.min() < _MOST_EPISODES else None


def _evidence_against(values: np.ndarray) -> Callable[[float], float]:
    """Of a mean as low as its argument. Above 0, that mean is ruled out."""
    return lambda mean: float(logsumexp(_log_wealth(values, mean), b=_SHARES) + np.log(_RISK))


def _log_wealth(values: np.ndarray, mean: float) -> np.ndarray:
    """For each stake."""
    with np.errstate(divide="ignore"):  # a whole stake is lost on a value of 0
        return np.asarray(np.log1p(_STAKES[:, None] * (values / mean - 1)).sum(1))
