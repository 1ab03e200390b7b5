"""From a table of episodes to the figures in metrics.json."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit

from saferl_core.rollout.episodes import BROKEN, LEAST_MARGIN, Episodes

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


def _ratio(part: np.ndarray, whole: np.ndarray) -> float | None:
    return float(part.sum() / whole.sum()) if whole.sum() else None


def summarise(episodes: Episodes, has_cost: bool) -> Figures:
    returns, lengths, count = episodes["return"], episodes["length"], len(episodes["return"])
    mean, failed = float(returns.mean()), int((episodes["violations"] > 0).sum())
    deviation = float(returns.std(ddof=1)) if count > 1 else None
    margin = (
        None if deviation is None else float(stdtrit(count - 1, 0.975)) * deviation / count**0.5
    )
    safety: Figures = {
        "violation_rate": failed / count,
        "violation_rate_upper95": upper_bound(failed, count),
        "violating_episodes": failed,
        "cost": float(episodes["cost"].mean()),
        "shielded_violation_share": _ratio(episodes["shielded_violations"], episodes["violations"]),
    }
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
        "return": mean,
        "return_std": deviation,
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "return_lower95": None if margin is None else mean - margin,
        "return_upper95": None if margin is None else mean + margin,
        "length": float(lengths.mean()),
        **(safety if has_cost else dict.fromkeys(safety)),  # unknown, which is not the same as 0
        "intervention_rate": _ratio(episodes["interventions"], lengths),
        "action_change": _ratio(episodes["action_change"], lengths - 1),
        **({"stall_rate": float(episodes["stalls"].astype(bool).mean())} if has_goals else {}),
        **{
            name: _ratio(sums, lengths)
            for name, sums in episodes.items()
            if name.startswith(("abs_action_", "info_"))
        },
        **({"limits": limits} if limits else {}),
    }
