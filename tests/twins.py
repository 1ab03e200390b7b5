"""Small twins, their first data, and the crash rates of their shields."""

from functools import cache
from pathlib import Path

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.agent.shields import ShieldSpec
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.actuators import ActuatedEnvs
from saferl_core.evaluation.statistics import summarise
from saferl_core.rollout.actors import Decision, shielded
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose
from saferl_core.safety.twin.kinds import new_twin
from tests.harness import (
    TINY_TWIN,
    finish,
    pretraining_job,
    sampler,
    settle,
    toy,
)
from tests.toys import park

WALL = {"env.limits": {"wall": {"entry": 0, "high": 1, "scale": 1}}, "method": "twin_rrl"}
QUICK_TWIN = {
    "critic.width": 64,
    "critic.ensemble": 1,
    "critic.learning_rate": 0.005,
    "critic.twin.horizon": 20,
    "critic.twin.dynamics_updates": 100,
    "critic.twin.recovery_updates": 60,
    "critic.twin.imagined_rows": 20_000,
    "critic.twin.first_caution": 0.0,
    "pretrain.updates": 1200,
}
QUICK_MACHINE = {
    "critic.width": 48,
    "critic.ensemble": 1,
    "critic.learning_rate": 0.005,
    "critic.twin.horizon": 24,
    "critic.twin.dynamics_updates": 60,
    "critic.twin.recovery_updates": 40,
    "critic.twin.imagined_rows": 8192,
    "critic.twin.critic_updates": 600,
    "pretrain.updates": 800,
    "apg.width": 32,
    "apg.path_steps": 24,
    "iql.updates": 0,
    "evaluate.episodes": 0,
    "runtime.tracking": False,
}


def stages_driven():
    return sorted(file.name.partition("-")[0] for file in Path(".saferl/machine").glob("*.csv"))


def steps_of(name, count, policy=None, **options):
    with sampler(name, **options) as source:
        return source.steps(policy, count)


def fitted(name, steps, updates=300):
    twin = new_twin(settle(toy(name) | WALL)[1], steps, members=4)
    twin.fit_model(steps, updates)
    twin.fit_region(steps, 1.0)
    return twin


def gradients_of(twin):
    """Of each output, along each raw input."""
    dynamics = twin.model.dynamics
    return dynamics.linear.mean(0)[:-1].T / dynamics.input_std


def wander(view):
    swing = np.sin(view.step / 7 + view.env)
    return np.clip(0.6 * np.array(park(view.obs.T)[0]) + swing - 0.3, -1, 1)


def shield_from(values, steps):
    params, task = settle(values)
    safety = finish(pretraining_job(params, task, steps)).agent.safety
    return Agent(task, None, safety, ShieldSpec.of(params.shield))


BRIEF_CRITIC = {"sample.steps": 1500, "pretrain.updates": 30, "critic.width": 16}
BRIEF_CRITIC |= {"online.steps": 40, "online.evaluations": 0}
BOUNDED_TWIN = {"method": "twin_rrl", "env.bounds": [[0, None, 1]], "online.steps": 40} | TINY_TWIN
FAULTY = [np.nan, np.inf, -np.inf, 1e30, -3e38]


@cache
def half_fitted_cart():
    """A first fit, as far as its recovery."""
    steps = steps_of("Cart", 900, wander, envs=6, action_noise=0.3, episode_limit=50)
    params, task = settle(toy("Cart") | WALL | TINY_TWIN | {"critic.twin.horizon": 30})
    job = pretraining_job(params, task, steps[~steps.violated])
    job.advance()
    job.advance()
    return job, params.critic.twin


def crash_rates_of(shield, values, policy):
    """With the shield, and without it."""
    params, task = settle(values)

    def driver(view):
        return Decision(policy(view))

    with make_envs(task, params.env, 50) as envs:
        played = [
            play(envs, a, 50, 0, Purpose.EVALUATION) for a in (shielded(driver, shield), driver)
        ]
    return [(episodes["violations"] > 0).mean() for episodes in played]


def to_the_goal(view):
    bearing = (view.obs[:, 12:28].argmax(1) + 8.5) % 16 - 8
    return np.c_[np.abs(bearing) < 2, bearing.clip(-1, 1)]


REMEMBERS = toy("Cart") | BOUNDED_TWIN | {"env.history": 2, "online.evaluations": 0}


def played(values, actor, episodes, gain=1.0, delay=0):
    (params, task), rows = settle(values), []
    with ActuatedEnvs(make_envs(task, params.env, min(episodes, 20)), gain, delay) as envs:
        log = play(envs, actor, episodes, 0, Purpose.STRESS, watch=rows.append)
    steps = Transitions.concatenate(rows)
    return steps[steps.episode_order()], summarise(log, task)
