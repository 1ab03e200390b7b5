"""A short trial of the user's task, through the checks that every stage applies to each step."""

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.common.task import Task
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import describe, make_envs
from saferl_core.envs.settings import EnvSettings
from saferl_core.rollout.actors import Actor, RandomActor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.seeds import Purpose

_STEPS = 100


def check_task(env: EnvSettings, logs: str = NO_FILE) -> str:
    task = describe(env, logs=logs)
    limits = f"limits {', '.join(task.limit_names)}" if task.limit_names else "no limits"
    found = f"{task.obs_size} observations, {task.actions.size} actions and {limits}"
    if env.controller:
        Controller(task, env)
    if not backend_of(task).runs:
        return f"{found}; there are only logs"
    if env.real:
        return f"{found}; no step was taken, as env.real is true"
    if not np.array_equal(_trial(task, env), _trial(task, env)):
        raise SaferlError(
            f"{task.id} gave two different runs for one seed, so no result will repeat. Draw all "
            "randomness from the seed that reset gets."
        )
    rule = f"violations by {task.violation}" if task.has_cost else "no violations"
    return f"{found}; {rule}; {_STEPS} steps repeat"


def _trial(task: Task, env: EnvSettings) -> np.ndarray:
    random = RandomActor(task.actions, 1, 3, np.random.default_rng(0))
    actor: Actor = Controller(task, env) if env.controller else random
    with make_envs(task, env, 1) as envs:
        collector = Collector(envs, 0, Purpose.SAMPLING)
        steps = [collector.step(actor) for _ in range(_STEPS)]
    collector.require_a_safe_step()
    return np.array([[*step.next_obs[0], step.reward[0], step.cost[0]] for step in steps])
