"""A bound on an agent's violation rate, from all the episodes that count for it."""

import hashlib
import json
from bisect import bisect_left

from saferl_core.agent.agent import Agent
from saferl_core.agent.standing import agent_hash, hashes_on_a_machine
from saferl_core.common.settings import episodes_needed
from saferl_core.common.task import Task
from saferl_core.envs.machine.books import Books
from saferl_core.envs.machine.trials import Evidence, Trials
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.evaluation.statistics import Figures, upper_bound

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


def trials_of(books: Books, agent: Agent, task: Task, settings: EvaluateSettings) -> Trials:
    """Its record on the machine. Neither a seed nor an edit to the code opens a new one."""
    limits = [limit.model_dump() for limit in task.limits]
    conditions = [task.id, task.kwargs, limits, task.max_episode_steps, settings.observation_noise]
    name = hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:12]
    return Trials(books.places, hashes_on_a_machine(agent), name)


def certify(agent: Agent, evidence: Evidence, task: Task, settings: EvaluateSettings) -> Figures:
    assert settings.max_risk is not None
    bound = bound_under_any_stopping(evidence.failed, evidence.counted, settings.confidence)
    return {
        "passed": bound <= settings.max_risk,
        "max_risk": settings.max_risk,
        "confidence": settings.confidence,
        "upper_bound": bound,
        "episodes": evidence.episodes,
        "distinct_episodes": evidence.distinct,
        "violations": evidence.failed,
        "episodes_needed": _needed(evidence.failed, settings.max_risk, settings.confidence),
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
