"""From a table of episodes to the figures in metrics.json."""

from bisect import bisect_left
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit

from saferl_core.common.task import Task
from saferl_core.evaluation.cost_bounds import (
    cost_ceiling,
    episodes_needed_for,
    lower_cost_bound,
    upper_cost_bound,
)
from saferl_core.hardware.trials import Evidence
from saferl_core.rollout.episodes import BROKEN, FINGERPRINT, LEAST_MARGIN, Episodes

Figures = dict[str, Any]
_MOST_EPISODES = 10**7


def upper_bound(violations: int, episodes: int, confidence: float = 0.95) -> float:
    """The exact one-sided bound on a rate (Clopper and Pearson, 1934)."""
    if violations == episodes:
        return 1.0
    return float(betaincinv(violations + 1, episodes - violations, confidence))


def lower_bound(violations: int, episodes: int, confidence: float = 0.95) -> float:
    return 1 - upper_bound(episodes - violations, episodes, confidence)


def episodes_to_show(rate: float, limit: float) -> int | None:
    """About how many episodes with this violation rate would bound it by `limit`."""
    counts = range(1, _MOST_EPISODES)
    at = bisect_left(counts, True, key=lambda n: upper_bound(round(rate * n), n) <= limit)
    return counts[at] if rate < limit and at < len(counts) else None


def is_imagined(figures: Figures) -> bool:
    """Whether they come from episodes in the twin."""
    return figures.get("source") == "twin"


def evidence_in(episodes: Episodes) -> Evidence:
    failed, lengths = (episodes["violations"] > 0).tolist(), episodes["length"].astype(int).tolist()
    return Evidence.of(list(zip(_fingerprints(episodes), failed, lengths, strict=True)))


def _fingerprints(episodes: Episodes) -> list[tuple[float, ...]]:
    """Copies of an episode begin exactly alike, and may then differ by rounding."""
    start, *sums = (episodes[name] for name in FINGERPRINT)
    return list(zip(start.tolist(), *(column.round(4).tolist() for column in sums), strict=True))


def _interval(values: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Of their mean, at 95% by Student's t."""
    if len(values) < 2:
        return None, None
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - margin), float(values.mean() + margin)


def safety_figures(episodes: Episodes, task: Task, cost_limit: float | None) -> Figures:
    """Each bound is one-sided."""
    evidence, costs = evidence_in(episodes), episodes["cost"]
    rate_bound = upper_bound(evidence.failed, evidence.counted)
    figures: Figures = {
        "violation_rate": evidence.failed / evidence.episodes,
        "violation_rate_upper95": rate_bound,
        "violating_episodes": evidence.failed,
        "cost": float(costs.mean()),
    }
    if not task.episodes_go_on:  # the cost is the share of episodes with a violation
        low = lower_bound(evidence.failed, evidence.counted)
        return figures | {"cost_lower95": low, "cost_upper95": rate_bound}
    ceiling = cost_ceiling(costs, task, cost_limit)
    distinct = np.array(list(dict(zip(_fingerprints(episodes), costs, strict=True)).values()))
    figures["cost_lower95"] = lower_cost_bound(costs)
    figures["cost_upper95"] = max(upper_cost_bound(it, ceiling) for it in (costs, distinct))
    if cost_limit is not None:
        figures["cost_ceiling"] = ceiling
        figures["cost_episodes_needed"] = episodes_needed_for(costs, ceiling, cost_limit)
    return figures


def _ratio(part: np.ndarray, whole: np.ndarray) -> float | None:
    return float(part.sum() / whole.sum()) if whole.sum() else None


def summarise(episodes: Episodes, task: Task, cost_limit: float | None = None) -> Figures:
    returns, lengths, count = episodes["return"], episodes["length"], len(episodes["return"])
    evidence, (low, high) = evidence_in(episodes), _interval(returns)
    safety = safety_figures(episodes, task, cost_limit)
    safety["shielded_violation_share"] = _ratio(
        episodes["shielded_violations"], episodes["violations"]
    )
    ends_early = (lengths < task.max_episode_steps) & (not task.length_is_a_guess)
    if not task.episodes_go_on:
        ends_early &= episodes["violations"] == 0
    is_cut = task.length_is_a_guess and lengths.max() == task.max_episode_steps
    has_goals = "stalls" in episodes
    limits = {
        name: {
            "violations": int(episodes[BROKEN + name].sum()),
            "least_margin": float(episodes[LEAST_MARGIN + name].min()),
        }
        for name in [c.removeprefix(BROKEN) for c in episodes if c.startswith(BROKEN)]
    }
    return {
        "episodes": count,
        "distinct_episodes": evidence.distinct,
        "return": float(returns.mean()),
        "return_std": float(returns.std(ddof=1)) if count > 1 else None,
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "return_lower95": low,
        "return_upper95": high,
        "length": float(lengths.mean()),
        **({"early_end_rate": float(ends_early.mean())} if ends_early.any() else {}),
        **(
            safety if task.has_cost else dict.fromkeys(safety)
        ),  # unknown, which is not the same as 0
        "intervention_rate": _ratio(episodes["interventions"], lengths),
        "action_change": _ratio(episodes["action_change"], lengths - 1),
        **({"stall_rate": float(episodes["stalls"].astype(bool).mean())} if has_goals else {}),
        **{
            name: _ratio(sums, lengths)
            for name, sums in episodes.items()
            if name.startswith(("abs_action_", "info_"))
        },
        **({"cut_at_a_guess": True} if is_cut else {}),
        **({"limits": limits} if limits else {}),
    }
