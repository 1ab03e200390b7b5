"""A bound on an agent's violation rate, from all the episodes that count for it."""

import hashlib
import json

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import agent_hash
from saferl_core.common.settings import episodes_needed
from saferl_core.common.task import Task
from saferl_core.envs.machine.books import Books
from saferl_core.envs.machine.trials import Evidence, Trials
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.evaluation.statistics import Figures, upper_bound
from saferl_core.rollout.episodes import FINGERPRINT, Episodes


def evidence_in(episodes: Episodes) -> Evidence:
    """Of one run in a simulator. Copies of an episode may differ by rounding, so their
    fingerprints are compared to three decimals."""
    marks = zip(*(episodes[name].round(3).tolist() for name in FINGERPRINT), strict=True)
    failed, lengths = (episodes["violations"] > 0).tolist(), episodes["length"].astype(int).tolist()
    return Evidence.of(list(zip(marks, failed, lengths, strict=True)))


def trials_of(books: Books, agent: Agent, task: Task, settings: EvaluateSettings) -> Trials:
    """Its record on the machine. Neither a seed nor an edit to the code opens a new one."""
    limits = [limit.model_dump() for limit in task.limits]
    conditions = [task.id, task.kwargs, limits, task.max_episode_steps, settings.observation_noise]
    name = hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:12]
    return Trials(books, agent_hash(agent), name)


def certify(
    agent: Agent, evidence: Evidence, task: Task, settings: EvaluateSettings, trials: Trials | None
) -> Figures:
    """Each further look at more of a machine's episodes halves the chance of error that it may
    take, so nobody can play on until it passes. A look that could not have passed is free."""
    assert settings.max_risk is not None
    counted, confidence = evidence.clean + evidence.failed, settings.confidence
    if trials and counted >= episodes_needed(settings.max_risk, confidence):
        confidence = 1 - (1 - confidence) / 2 ** trials.look(counted)
    bound = upper_bound(evidence.failed, counted, confidence)
    return {
        "passed": bound <= settings.max_risk,
        "max_risk": settings.max_risk,
        "confidence": settings.confidence,
        "upper_bound": bound,
        "episodes": evidence.episodes,
        "distinct_episodes": evidence.distinct,
        "violations": evidence.failed,
        "episodes_needed": episodes_needed(settings.max_risk, confidence),
        "episode_steps": evidence.longest,
        "task": task.id,
        "backend": "machine" if task.real else task.backend,
        "start_states": f"its own reset, with env.kwargs {task.kwargs}",
        "observation_noise": settings.observation_noise,
        "action_noise": settings.action_noise,
        "agent_hash": agent_hash(agent),
    }
