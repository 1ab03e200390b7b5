"""What a run will cost: its budgets, times a short timing of each kind of work on this computer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.datasets.past import with_past
from saferl_core.envs.backends import backend_of
from saferl_core.project.task_check import decision_seconds
from saferl_core.rollout.actors import RandomActor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.process import prepared
from saferl_core.safety.crashes.learner import SafetyCritic
from saferl_core.safety.crashes.pretraining import Pretraining
from saferl_core.training.compute import compute_of
from saferl_core.training.dry_run import fed_learner, made_up_steps, shrunk, steps_for
from saferl_core.training.offline import OfflineTraining
from saferl_core.training.shielding import source_config

_TIMED_SECONDS = 0.5  # of each kind of work
_SAMPLED_SECONDS = 2.0  # of random steps, which also show how often they crash
_ROUND_ROWS = 2048  # of a learner that works in rounds, whose time grows with their length
_START = 8.0  # seconds in which a stage imports its libraries
_COMPILING = 30.0  # seconds
_GAIN_OF_COMPILING = 2.0
# A twin's work, roughly, in updates of a safety critic.
_MODEL_UPDATE = 1.0  # for the fit, and the one that is tested
_RECOVERY_STEP = 0.5  # one imagined step of a batch, and its gradient
_LABEL_STEP = 0.001  # one imagined step of one row
_VALIDATION_STEP = 10.0  # for each step of the horizon


@dataclass(frozen=True)
class Estimate:
    steps: int
    seconds: float
    machine_seconds: float | None
    violations: str

    def __str__(self) -> str:
        own = (
            f", of which the machine moves for {span(self.machine_seconds)}"
            if self.machine_seconds
            else ""
        )
        return f"{self.steps:,} steps, and about {span(self.seconds)}{own}; {self.violations}"


def estimate(params: Params, task: Task) -> Estimate:
    with prepared(0):
        step, crashes = _random_steps(params, task)
        decision, learning = decision_seconds(task), _learning_seconds(params, task)
    online, agents = params.online, 1 + 3 * params.needs_critic + bool(params.iql.updates)
    length, batch = task.max_episode_steps, 1 if task.real else backend_of(task).batch
    tests = params.evaluate.episodes * (1 + bool(params.env.controller) if task.real else agents)
    played = (
        online.steps + tests * length + online.evaluations * online.evaluation_episodes * length
    )
    decisions = online.steps / online.envs + length * (tests / batch + online.evaluations)
    seconds = step * (params.sample.steps + played) + decision * decisions + learning + 5 * _START
    steps = params.sample.steps + played
    moving = steps * params.env.period if task.real and params.env.period else None
    return Estimate(steps, seconds + (moving or 0), moving, _violations(params, task, crashes))


def _violations(params: Params, task: Task, rate: float) -> str:
    if not task.has_cost:
        return "it has no violations"
    if params.needs_critic and params.sample.kind != "crashes":
        return "next to no violations, as it learns its shield in a twin"
    sampled = f"about {_rounded(rate * params.sample.steps):,} violations in sampling"
    if params.shield.type != "none":
        return f"{sampled}, and few after that"
    blind = _rounded(rate * params.online.steps)
    unguarded = f"no shield guards training, where random actions would have {blind:,} violations"
    return f"{sampled}; {unguarded}" if params.sample.steps else unguarded


def _random_steps(params: Params, task: Task) -> tuple[float, float]:
    """The seconds that one takes, and the share of them with a violation. None is on hardware."""
    if task.is_a_machine:
        return 0.0, 0.0
    count, workers = params.online.envs, params.runtime.workers
    actor = RandomActor(task.actions, count, params.sample.hold, np.random.default_rng(0))
    with make_envs(task, params.env, count, workers) as envs:
        collector = Collector(envs, 0, Purpose.SAMPLING)
        seconds = _timed(lambda: collector.step(actor), _SAMPLED_SECONDS)
    return seconds / count, collector.log.violations / collector.steps


def _learning_seconds(params: Params, task: Task) -> float:
    rounds = {"online.ppo.round_steps": _ROUND_ROWS, "awr.round_steps": _ROUND_ROWS}
    small, made_up = shrunk(params, rounds), made_up_steps(task, _ROUND_ROWS)
    steps = with_past(task, made_up)
    learner, seconds, paths = fed_learner(small, task, steps), 0.0, 0
    if params.part("online.learner").kind == "apg":  # it needs a twin, so it is counted below
        paths = learner.updates_due(params.online.steps) * params.apg.path_steps
    elif params.online.steps:
        due = steps_for(learner, 1)

        def learn() -> None:
            learner.updates = 0
            learner.catch_up(due, 0.5)

        updates = learner.updates_due(params.online.steps)
        seconds += _timed(learn) / learner.updates * updates
        if params.part("online.learner").kind == "sac" and compute_of(params).compiles(updates):
            seconds = _COMPILING + seconds / _GAIN_OF_COMPILING
    if params.iql.updates:
        small = small.model_copy(update={"iql": small.iql.model_copy(update={"learner": "iql"})})
        seconds += params.iql.updates * _timed(
            OfflineTraining(small, task, steps, None, None).advance
        )
    if params.needs_critic:
        config = source_config(small, task.model_copy(update={"history": 0, "window": 0}))
        job = Pretraining(replace(config, learner=SafetyCritic), small.pretrain, made_up)
        seconds += _timed(lambda: job.update(1.0)) * (
            _critic_updates(params) + _RECOVERY_STEP * paths
        )
    return seconds


def _critic_updates(params: Params) -> float:
    """Each with one of the recovery policy, or their like in a twin's work."""
    if params.sample.kind == "crashes":
        return params.pretrain.updates + params.online.steps * params.online.critic_update_ratio
    twin, steps = params.critic.twin, params.online.steps
    refits = sum(step <= steps for step in twin.refits) + bool(twin.settles_at and steps)
    each_fit = _MODEL_UPDATE * twin.dynamics_updates
    each_fit += twin.horizon * (_LABEL_STEP * twin.imagined_rows + _VALIDATION_STEP)
    recovery = _RECOVERY_STEP * twin.horizon * twin.recovery_updates * (1 + refits / 4)
    critic = (params.pretrain.updates + refits * twin.critic_updates) / 2
    return (1 + refits) * each_fit + recovery + critic


def _timed(work: Callable[[], object], seconds: float = _TIMED_SECONDS) -> float:
    work()  # the first call compiles and allocates
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < seconds:
        work()
        calls += 1
    return (time.perf_counter() - began) / calls


def _rounded(count: float) -> int:
    return int(float(f"{count:.2g}"))


def span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(1, round(seconds / 60))} minutes"
