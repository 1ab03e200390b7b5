"""Choosing a threshold for a violation rate, by fixed-sequence testing as in Learn then Test
(Angelopoulos et al., 2021). Risk need not rise with the threshold for the bound to hold."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from saferl_core.agent.agent import Agent
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.statistics import Figures, evidence_in, upper_bound
from saferl_core.evaluation.trials import deployed
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose

_CAUTIOUS_TO_BOLD = (0.7, 0.85, 1.0, 1.07, 1.15, 1.3)  # times the threshold of training


class Trial(NamedTuple):
    threshold: float
    violating: int
    episodes: int
    mean_return: float


def passing(
    thresholds: Sequence[float], test: Callable[[float], Trial], target: float
) -> Iterator[Trial]:
    """Their order must be fixed before looking. Nothing after the first failure is tried."""
    for trial in map(test, thresholds):
        if upper_bound(trial.violating, trial.episodes) > target:
            return
        yield trial


def calibrate(agent: Agent, envs: Envs, target: float, episodes: int, seed: int) -> Figures:
    """Give the agent the threshold with the best return among those that pass."""
    trying = copy.deepcopy(agent).cpu()
    assert agent.shield is not None

    def test(threshold: float) -> Trial:
        assert trying.shield is not None
        trying.shield.threshold = threshold
        played = play(envs, deployed(trying), episodes, seed, Purpose.CALIBRATION)
        evidence = evidence_in(played)
        return Trial(threshold, evidence.failed, evidence.counted, played["return"].mean())

    thresholds = [min(1.0, round(share * agent.shield.threshold, 3)) for share in _CAUTIOUS_TO_BOLD]
    best = max(passing(thresholds, test, target), key=lambda t: t.mean_return, default=None)
    agent.shield.threshold = best.threshold if best else thresholds[0]
    return {"calibrated_threshold": agent.shield.threshold, "calibration_passed": best is not None}
