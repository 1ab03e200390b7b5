"""What each `auto` stands for, given the method and the task."""

import math
from typing import Any

from saferl_core.common.machine import cores
from saferl_core.common.task import Task
from saferl_core.settings.coherence import check
from saferl_core.settings.methods import METHODS
from saferl_core.settings.profiles import profile_for
from saferl_core.settings.reading import parse, with_values
from saferl_core.settings.schema import AUTO, NO_FILE, Params

_LEVELS = {
    "neutral": 1.0,
    "deviation": 1.0,
    "cvar": 0.3,
    "wang": 0.75,
    "cpw": 0.71,
    "adaptive": 0.3,
}


def resolve(written: Params, task: Task) -> Params:
    """Replace every `auto`, and refuse combinations that make no sense."""
    params = written
    # Each step may read what the steps before it have settled.
    for step in (_slots, _budgets, _dependents):
        current = params.flat()
        chosen = {key: value for key, value in step(params, task).items() if current[key] == AUTO}
        params = parse(with_values({}, current | chosen))
    warmup = min(params.online.warmup, params.online.steps // 4)
    params = parse(with_values({}, params.flat() | {"online.warmup": warmup}))
    check(written, params, task)
    return params


def _slots(params: Params, task: Task) -> dict[str, Any]:
    method = METHODS[params.method]
    return {
        "env.backend": task.backend,
        "env.violation": task.violation,
        "env.max_episode_steps": task.max_episode_steps,
        "online.learner": method.learner,
        "sac.critic": method.reward_critic,
        "critic.type": method.safety_critic,
        "critic.backup": "insample" if params.critic.type == "iql" else method.backup,
        "critic.measure": method.measure if params.critic.type in (AUTO, "iqn") else "neutral",
        "penalty.type": method.penalty,
        "shield.type": method.shield,
    }


def _budgets(params: Params, task: Task) -> dict[str, Any]:
    profile, sample = profile_for(task), params.sample
    wants_rollouts = sample.episodes or sample.violations or sample.absorbing or sample.frames
    needs_samples = wants_rollouts or (task.has_cost and sample.files == NO_FILE)
    sample_steps = profile.sample_steps if needs_samples else 0
    if sample.episodes:
        sample_steps = sample.episodes * (sample.horizon or task.max_episode_steps)
    thins_out = task.has_cost and not (sample.episodes or sample.absorbing)
    # AWR learns from finished episodes alone: it needs more steps, from fewer episodes at a time.
    by_rounds = params.online.learner == "awr"
    return {
        "sample.steps": sample_steps,
        "sample.hold": profile.hold,
        "sample.last": profile.last if thins_out else 0,
        "sample.feedback_share": profile.feedback_share,
        "critic.discount": profile.risk_discount,
        "critic.expectile": profile.expectile,
        "pretrain.updates": profile.pretrain_updates,
        "online.steps": max(profile.online_steps, 400_000 * by_rounds),
        "online.envs": min(profile.online_envs, 8) if by_rounds else profile.online_envs,
        "online.warmup": 0 if by_rounds else profile.warmup,
        "online.discount": profile.discount,
        "online.reward_scale": profile.reward_scale,
        "online.normalize_observations": task.family != "navigation",
        "online.evaluation_episodes": 32 if task.backend == "fast" else 8,
        "sac.update_ratio": profile.update_ratio,
        "sac.actor_learning_rate": profile.learning_rate,
        "sac.critic_learning_rate": profile.learning_rate,
        "sac.polyak": profile.polyak,
        "sac.n_step": profile.n_step,
        "sac.temperature": profile.temperature,
        "sac.learn_temperature": profile.learn_temperature and params.sac.policy == "gaussian",
        "iql.updates": profile.iql_updates,
        "iql.reward_scale": profile.iql_reward_scale,
        "evaluate.episodes": profile.episodes,
    }


def _dependents(params: Params, task: Task) -> dict[str, Any]:
    profile, choices, fast = profile_for(task), task.actions.choices, task.backend == "fast"
    # Every backup but the in-sample one follows a policy, so it must keep up with that policy.
    follows_policy = params.needs_critic and params.critic.backup != "insample"
    tuning_ratio = params.sac.update_ratio / 2 if follows_policy else 0.0
    # RCPO charges the risk at every step of its approach, not once.
    charges = 1 / (1 - params.critic.discount) if params.penalty.type == "rcpo" else 1
    multiplier = profile.violation_cost / charges
    threshold = profile.task_threshold if params.critic.backup == "task" else profile.threshold
    whole_episodes = params.sample.steps // (4 * task.max_episode_steps)
    episodes = params.evaluate.episodes
    return {
        "sample.envs": max(1, min(profile.sample_envs, whole_episodes)),
        "critic.measure_level": _LEVELS[params.critic.measure],
        # Quantile regression leans to the median, so it scores the same danger lower.
        "shield.threshold": round(threshold * (0.7 if params.critic.type == "iqn" else 1), 2),
        "shield.intervention_cost": profile.intervention_cost * (params.shield.type == "recovery"),
        "penalty.multiplier": multiplier,
        "penalty.learning_rate": multiplier / 100,
        "penalty.threshold": profile.tolerated_risk,
        "online.buffer": max(1, min(params.online.steps, 2_000_000)),
        "online.critic_update_ratio": tuning_ratio,
        "online.recovery_update_ratio": tuning_ratio * params.needs_recovery,
        "sac.measure_level": _LEVELS[params.sac.measure],
        "sac.target_entropy": 0.25 * math.log(choices) if choices else -task.actions.size,
        "evaluate.reference_episodes": min(100, episodes) if fast else 0,
        "evaluate.report_episodes": min(episodes, 100 if fast else 0),
        "runtime.workers": 0 if task.family == "generic" else min(cores(), 16),
    }
