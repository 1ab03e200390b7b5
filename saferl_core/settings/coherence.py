"""Combinations that make no sense, and keys that would silently do nothing."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.machine import require_memory
from saferl_core.common.task import Task
from saferl_core.common.user_code import load_object
from saferl_core.settings.reading import DEFAULTS
from saferl_core.settings.schema import NO_FILE, Params

FRAME_SIZE = 128  # pixels a side, for frames that are stored as data
# A params.yaml that an earlier release wrote holds these, though its user changed nothing.
_FORMER_DEFAULTS = [("penalty.threshold", 0.02)]
_QUANTILE_KEYS = ("quantiles", "fractions", "huber", "measure", "measure_level", "tail")


def check(written: Params, params: Params, task: Task) -> None:
    """`written` is the file as the user left it, and `params` the same resolved."""
    problems = [reason for broken, reason in _contradictions(params, task) if broken]
    changed = [
        key
        for key, value in written.flat().items()
        if value != DEFAULTS[key] and (key, value) not in _FORMER_DEFAULTS
    ]
    for idle, patterns, reason in _idle_keys(params, task):
        for key in [
            k for k in changed if idle and any(fnmatchcase(k, p) for p in patterns.split())
        ]:
            changed.remove(key)
            problems.append(f"{key} has no effect {reason}. Set it back to {DEFAULTS[key]}.")
    if problems:
        raise SaferlError("\n".join(problems))
    _check_memory(params, task)
    if ":" in params.penalty.type:
        load_object(params.penalty.type, Path(params.penalty.source), "penalty")


def _contradictions(params: Params, task: Task) -> Iterator[tuple[bool, str]]:
    sample, critic, online, sac = params.sample, params.critic, params.online, params.sac
    iql, evaluate = params.iql, params.evaluate
    yield (
        not task.has_cost and (params.needs_critic or params.penalty.type != "none"),
        f"method {params.method} avoids violations, but {task.id} reports no cost. Set "
        "env.violation (info, termination or bounds), or use method sac or awr.",
    )
    yield (
        not task.has_cost and bool(sample.violations or sample.last),
        f"sample.violations and sample.last look for violations, but {task.id} reports no cost. "
        "Set env.violation.",
    )
    yield (
        params.needs_critic
        and not params.pretrain.updates
        and params.pretrain.warm_start == NO_FILE,
        "pretrain.updates is 0, which leaves the safety critic untrained. Raise it, or set "
        "pretrain.warm_start.",
    )
    yield (
        critic.type == "iql" and critic.backup != "insample",
        f"critic.type iql means the in-sample backup. For critic.backup {critic.backup}, use dqn.",
    )
    yield (
        online.learner == "awr" and params.penalty.type in ("lagrangian", "decaying"),
        f"penalty.type {params.penalty.type} adds to an actor loss that follows a critic, and AWR "
        "has none. Use penalty.type reward or rcpo, or a shield.",
    )
    yield (
        online.learner == "awr" and 0 < online.steps < params.awr.round_steps,
        "online.steps is below awr.round_steps, so AWR would never learn. Raise online.steps.",
    )
    yield (
        online.learner == "awr" and online.buffer < min(online.steps, params.awr.kept_steps),
        "online.buffer cannot hold awr.kept_steps. Raise the first or lower the second.",
    )
    yield (
        online.learner == "sac"
        and 0 < (online.steps - online.warmup) * sac.update_ratio < sac.burst,
        "online.steps is too small for one update. Raise it or sac.update_ratio.",
    )
    yield (
        online.steps > 0 and online.buffer < online.envs,
        "online.buffer must hold one step of every environment. Raise it or lower online.envs.",
    )
    for name, section in (("critic", critic), ("sac", sac)):
        yield (
            section.measure in ("cvar", "cpw") and section.measure_level > 1,
            f"{name}.measure_level must be at most 1 for {section.measure}.",
        )
        yield (
            section.measure == "cpw" and section.measure_level < 0.3,
            f"{name}.measure_level must be at least 0.3 for cpw, or some weights are negative.",
        )
    yield (
        sac.measure == "adaptive" and sac.measure_level >= 1,
        "sac.measure_level is a risk threshold for the adaptive measure, so it must be below 1.",
    )
    yield (
        bool(task.actions.choices)
        and max(sample.action_noise, online.action_noise, evaluate.action_noise) > 1,
        "With discrete actions, action_noise is the chance of a random one. Keep it within 1.",
    )
    yield (
        sample.actions != "random" and sample.model == NO_FILE,
        f"sample.actions {sample.actions} needs a saved agent. Point sample.model at one.",
    )
    yield (
        bool(sample.horizon and not sample.episodes),
        "sample.horizon needs sample.episodes, the size of the batch.",
    )
    yield (
        bool(sample.horizon and sample.last),
        "sample.last cuts episodes, and sample.horizon needs them whole. Drop one of the two.",
    )
    yield (
        bool(sample.episodes and sample.violations),
        "sample.episodes and sample.violations are rival ways to stop. Set one to null.",
    )
    yield (
        iql.updates > 0 and iql.files == NO_FILE and not (iql.use_replay and online.steps),
        "IQL has no data without the online replay. Set iql.files, or iql.updates to 0.",
    )
    yield (
        evaluate.checkpoint == "best" and not online.evaluations,
        "evaluate.checkpoint best is chosen by periodic evaluation. Raise online.evaluations.",
    )
    yield (
        int(evaluate.checkpoint.partition("_")[2] or 0) > online.snapshots,
        f"evaluate.checkpoint {evaluate.checkpoint} is beyond online.snapshots. Raise that.",
    )
    yield (
        evaluate.reference_episodes > 0 and task.backend != "fast",
        "evaluate.reference_episodes checks the fast backend, which is not in use. Set it to 0.",
    )
    yield (
        bool(evaluate.info_keys) and task.backend == "fast",
        "evaluate.info_keys needs an `info`, and the fast backend has none. Set env.backend to "
        "reference.",
    )


def _idle_keys(params: Params, task: Task) -> Iterator[tuple[bool, str, str]]:
    """(whether these keys are idle, their patterns, why). Budgets are left out: a sweep over
    methods shares them, and a stage that is not needed says so itself."""
    env, sample, critic, sac = params.env, params.sample, params.critic, params.sac
    shield, penalty, online = params.shield, params.penalty, params.online
    yield (
        not params.needs_critic,
        "critic.* pretrain.observation_noise pretrain.warm_start online.critic_update_ratio",
        f"without a safety critic (method {params.method})",
    )
    yield (
        not params.needs_recovery,
        "recovery.* online.recovery_update_ratio",
        "without a recovery policy",
    )
    yield (
        shield.type == "none",
        "shield.threshold shield.intervention_cost",
        f"without a shield (method {params.method})",
    )
    yield shield.type != "filter", "shield.candidates", "unless shield.type is filter"
    yield shield.type != "recovery", "shield.explore", "unless shield.type is recovery"
    yield params.recovery.fit != "clone", "recovery.beta", "unless recovery.fit is clone"
    yield critic.backup != "shielded", "pretrain.threshold", "unless critic.backup is shielded"
    yield (
        critic.backup != "insample" and params.recovery.fit != "clone",
        "critic.expectile",
        "without the in-sample backup or a cloned recovery policy",
    )
    yield (
        penalty.type == "none",
        "penalty.multiplier",
        f"without a penalty (method {params.method})",
    )
    yield ":" not in penalty.type, "penalty.source", "unless penalty.type is module:class"
    yield (
        penalty.type in ("none", "reward", "decaying"),
        "penalty.learning_rate penalty.threshold",
        "without a learned multiplier",
    )
    yield online.learner != "sac", "sac.*", "unless the learner is sac"
    yield online.learner != "awr", "awr.*", "unless the learner is awr"
    for name, switch, family, measure in (
        ("critic", "critic.type", critic.type, critic.measure),
        ("sac", "sac.critic", sac.critic, sac.measure),
    ):
        keys = " ".join(f"{name}.{key}" for key in _QUANTILE_KEYS)
        yield family != "iqn", keys, f"unless {switch} is iqn"
        yield measure == "neutral", f"{name}.measure_level {name}.tail", "with a neutral measure"
    yield sac.measure == "adaptive", "sac.tail", "with the adaptive measure"
    yield bool(task.actions.choices), "sac.policy recovery.policy", "with discrete actions"
    yield (
        sac.policy == "deterministic",
        "sac.temperature sac.learn_temperature",
        "with a deterministic policy",
    )
    yield (
        not sac.learn_temperature or sac.policy == "deterministic",
        "sac.temperature_learning_rate sac.target_entropy",
        "unless sac.learn_temperature is true",
    )
    yield not online.evaluations, "online.evaluation_episodes", "when online.evaluations is 0"
    yield task.family == "navigation", "env.kwargs", f"on {task.id}"
    yield env.violation != "info", "env.cost_key", "unless env.violation is info"
    yield env.violation != "bounds", "env.bounds", "unless env.violation is bounds"
    yield not task.has_cost, "env.violation_ends_episode", "on a task without violations"
    yield sample.actions == "random", "sample.model sample.exploration", "with random actions"
    yield sample.actions != "mixed", "sample.random_share", "unless sample.actions is mixed"
    yield (
        sample.actions in ("task", "recovery"),
        "sample.hold sample.feedback_share",
        "without random actions",
    )
    yield not sample.last, "sample.keep_share", "when sample.last is 0"
    yield bool(sample.episodes), "sample.steps", "when sample.episodes is set"


def _check_memory(params: Params, task: Task) -> None:
    row = 8 * (task.obs_size + task.actions.size) + 40
    sample = params.sample
    require_memory(params.online.buffer * row, "The replay buffer", "Lower online.buffer.")
    kept = sample.steps * (min(1, sample.keep_share + 0.1) if sample.last else 1)
    require_memory(
        kept * (row + sample.frames * 3 * FRAME_SIZE**2),
        "The sampled data",
        "Lower sample.steps" + (", or turn sample.frames off." if sample.frames else "."),
    )
