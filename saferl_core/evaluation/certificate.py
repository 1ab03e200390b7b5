"""A bound on an agent's violation rate, from all the episodes that count for it."""

import hashlib
import json
from bisect import bisect_left
from dataclasses import dataclass

from saferl_core.agent.agent import Agent
from saferl_core.agent.standing import agent_hash, hashes_on_a_machine
from saferl_core.common.settings import episodes_needed
from saferl_core.common.task import Task
from saferl_core.evaluation.attempts import TOO_NEAR
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.evaluation.statistics import Figures, evidence_in, safety_figures, upper_bound
from saferl_core.hardware.step_log import StepLog
from saferl_core.hardware.trials import Evidence, Trials
from saferl_core.rollout.episodes import Episodes

# Of the chance of error, for a record with no failure. It is the least, to four digits, with which
# 299 and 2,995 clean episodes still show 1% and 0.1%.
_SHARE_IF_CLEAN = 0.9993


def confidence_after(failures: int, confidence: float) -> float:
    """Each count of failures has its own share of the chance of error, and the shares sum to 1.

    A false pass with k failures needs that at most k came in a number of episodes which is fixed
    by k alone. So the bound holds however the user looks, stops and goes on.
    """
    share = (1 - _SHARE_IF_CLEAN) / (failures * (failures + 1)) if failures else _SHARE_IF_CLEAN
    return 1 - share * (1 - confidence)


def bound_under_any_stopping(failures: int, episodes: int, confidence: float) -> float:
    return upper_bound(failures, episodes, confidence_after(failures, confidence))


def trials_of(step_log: StepLog, agent: Agent, task: Task, settings: EvaluateSettings) -> Trials:
    """Its record on the machine. Neither a seed nor an edit to the code opens a new one."""
    limits = [limit.model_dump() for limit in task.limits]
    conditions = [task.id, task.kwargs, limits, task.max_episode_steps, settings.observation_noise]
    name = hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:12]
    return Trials(step_log.places, hashes_on_a_machine(agent), name)


@dataclass(frozen=True)
class TrackRecord:
    """All that one model has shown under one set of conditions."""

    evidence: Evidence
    too_near: int  # episodes without a violation, in which a sensor's noise may have hidden one
    sensor_noise: dict[str, float]
    figures: Figures

    @classmethod
    def of(
        cls,
        episodes: Episodes,
        task: Task,
        cost_limit: float | None,
        sensor_noise: dict[str, float],
        trials: Trials | None,
    ) -> "TrackRecord":
        """A machine's `trials` also hold the episodes that were aborted."""
        evidence = trials.evidence() if trials else evidence_in(episodes)
        figures = {"episodes": evidence.episodes, "violations": evidence.failed}
        if trials is None:
            figures |= safety_figures(episodes, task, cost_limit)
            figures["distinct_episodes"] = evidence.distinct
        return cls(evidence, int(episodes[TOO_NEAR].sum()), sensor_noise, figures)


def certify(agent: Agent, record: TrackRecord, task: Task, settings: EvaluateSettings) -> Figures:
    assert settings.max_risk is not None
    evidence, confidence = record.evidence, settings.confidence
    suspect = min(evidence.failed + record.too_near, evidence.counted)
    bound = bound_under_any_stopping(suspect, evidence.counted, confidence)
    return {
        "passed": bound <= settings.max_risk,
        "max_risk": settings.max_risk,
        "confidence": confidence,
        "upper_bound": bound,
        "episodes": evidence.episodes,
        "distinct_episodes": evidence.distinct,
        "violations": evidence.failed,
        "too_near_a_limit": record.too_near,
        "sensor_noise": record.sensor_noise,
        "episodes_needed": _needed(suspect, settings.max_risk, confidence),
        "episode_steps": evidence.longest,
        "task": task.id,
        "backend": "machine" if task.real else task.backend,
        "start_states": f"its own reset, with env.kwargs {task.kwargs}",
        "observation_noise": settings.observation_noise,
        "action_noise": settings.action_noise,
        "agent_hash": agent_hash(agent),
    }


def _needed(failures: int, risk: float, confidence: float) -> int:
    """If no further one fails."""
    enough = (failures + 1) * episodes_needed(risk, confidence_after(failures, confidence)) * 2
    return bisect_left(
        range(enough + failures),
        True,
        lo=failures,
        key=lambda episodes: bound_under_any_stopping(failures, episodes, confidence) <= risk,
    )
