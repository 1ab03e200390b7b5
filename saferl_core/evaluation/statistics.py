"""From a table of episodes to the figures in metrics.json."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit

from saferl_core.common.task import Task
from saferl_core.envs.machine.trials import Evidence
from saferl_core.rollout.episodes import BROKEN, FINGERPRINT, LEAST_MARGIN, Episodes

Figures = dict[str, Any]


def upper_bound(violations: int, episodes: int, confidence: float = 0.95) -> float:
    """The exact one-sided bound on a rate (Clopper and Pearson, 1934)."""
    if violations == episodes:
        return 1.0
    return float(betaincinv(violations + 1, episodes - violations, confidence))


def lower_bound(violations: int, episodes: int, confidence: float = 0.95) -> float:
    return 1 - upper_bound(episodes - violations, episodes, confidence)


def is_imagined(figures: Figures) -> bool:
    """Whether they come from episodes in the twin."""
    return figures.get("source") == "twin"


def evidence_in(episodes: Episodes) -> Evidence:
    """Copies of an episode begin exactly alike, and may then differ by rounding."""
    start, *sums = (episodes[name] for name in FINGERPRINT)
    marks = zip(start.tolist(), *(column.round(4).tolist() for column in sums), strict=True)
    failed, lengths = (episodes["violations"] > 0).tolist(), episodes["length"].astype(int).tolist()
    return Evidence.of(list(zip(marks, failed, lengths, strict=True)))


def _interval(values: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Of their mean, at 95% by Student's t."""
    if len(values) < 2:
        return None, None
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - margin), float(values.mean() + margin)


def _cost_interval(costs: np.ndarray, evidence: Evidence, task: Task) -> tuple[Any, Any]:
    if task.episodes_go_on:
        low, high = _interval(costs)
        return low and max(low, 0.0), high
    # An episode has one violation or none, and Student's t would be sure of a run of none.
    each = float(costs[costs > 0].mean()) if evidence.failed else 1.0
    counts = evidence.failed, evidence.counted
    return each * lower_bound(*counts, 0.975), each * upper_bound(*counts, 0.975)


def _ratio(part: np.ndarray, whole: np.ndarray) -> float | None:
    return float(part.sum() / whole.sum()) if whole.sum() else None


def summarise(episodes: Episodes, task: Task) -> Figures:
    returns, lengths, count = episodes["return"], episodes["length"], len(episodes["return"])
    evidence, (low, high) = evidence_in(episodes), _interval(returns)
    failed, costs = evidence.failed, _cost_interval(episodes["cost"], evidence, task)
    safety: Figures = {
        "violation_rate": failed / count,
        "violation_rate_upper95": upper_bound(failed, evidence.counted),
        "violating_episodes": failed,
        "cost": float(episodes["cost"].mean()),
        "cost_lower95": costs[0],
        "cost_upper95": costs[1],
        "shielded_violation_share": _ratio(episodes["shielded_violations"], episodes["violations"]),
    }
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
