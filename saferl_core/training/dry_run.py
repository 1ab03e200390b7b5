"""Made-up steps, and learners that are fed with them: to check a class, and to time a run."""

from collections.abc import Mapping

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel
from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.config.reading import parse, with_values
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions, TransitionsWithPast, info_column
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.rollout.actors import uniform_actions
from saferl_core.safety.crashes.pretraining import safety_spec
from saferl_core.training.compute import compute_of
from saferl_core.training.online import learner_of, risk_of
from saferl_core.training.shielding import source_config

ROWS = 512
_EPISODE_STEPS = 8
_SMALL = {
    **{f"{part}.warm_start": NO_FILE for part in ("online", "pretrain", "iql")},
    **{"online.envs": 1, "online.deterministic_envs": 0, "online.warmup": 0, "iql.snapshots": 0},
    **{"iql.evaluations": 0, "pretrain.updates": 100, "iql.updates": 100},
    "runtime.compile": False,
}


def made_up_steps(task: Task, rows: int = ROWS) -> Transitions:
    rng, steps = np.random.default_rng(0), Transitions.zeros(rows, task.obs_size, task.actions.size)
    steps.obs[:], steps.next_obs[:] = rng.uniform(0, 1, (2, rows, task.obs_size))
    steps.action[:] = steps.proposed[:] = uniform_actions(task.actions, rows, rng)
    steps.episode[:], steps.step[:] = np.divmod(np.arange(rows), _EPISODE_STEPS)
    steps.reward[:], steps.truncated[:] = rng.random(rows), steps.step == _EPISODE_STEPS - 1
    steps.cost[:] = steps.terminated[:] = steps.truncated & (steps.episode % 2 == 0)
    steps.truncated &= ~steps.terminated
    steps.extras = {info_column(key): steps.reward for key in task.margin_keys}
    return steps


def shrunk(params: Params, changes: Mapping[str, object]) -> Params:
    return parse(with_values({}, params.flat() | _SMALL | dict(changes)))


def fed_learner(params: Params, task: Task, steps: TransitionsWithPast) -> Learner:
    """`params` are `shrunk`."""
    safety = SafetyModel(task.actions, safety_spec(source_config(params, task)))
    agent, rng = (
        Agent(task, safety=safety if params.needs_critic else None),
        np.random.default_rng(0),
    )
    agent.to((compute := compute_of(params)).device)
    penalty = params.part("penalty.type")(params.penalty, lambda *given: risk_of(agent, *given))
    replay = Replay(task.model_copy(update={"limits": ()}), len(steps), 1, rng)
    experience = Experience(task, replay, penalty, params.online, params.shield, compute, steps)
    learner = learner_of(params, experience)
    for start in range(0, len(steps), _EPISODE_STEPS):
        some = steps[start : start + _EPISODE_STEPS]
        learner.observe(np.zeros(len(some), int), some)
    return learner


def steps_for(learner: Learner, updates: int) -> int:
    """After which at least so many are due."""
    for steps in (2**power for power in range(40)):
        if learner.updates_due(steps) >= updates:
            return int(steps)
    raise SaferlError(f"{type(learner).__name__}.updates_due never asks for an update.")
