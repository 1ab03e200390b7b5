"""A short trial of the user's task, through the checks that every stage applies to each step."""

import statistics
import timeit

import numpy as np
import torch

from saferl_core.agent.agent import Agent, AgentSpec, TaskPolicySpec
from saferl_core.agent.safety import SafetySpec
from saferl_core.agent.shields import ShieldSpec
from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.common.task import Task
from saferl_core.envs.backends import backend_of
from saferl_core.envs.settings import EnvSettings
from saferl_core.nn.critics import CriticSpec
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.networks import NetworkSpec
from saferl_core.rollout.actors import Actor, RandomActor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.factory import describe, make_envs
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.process import prepared

_STEPS = 100  # enough to show unseeded noise, and quick on a slow simulator


def check_task(env: EnvSettings, logs: str = NO_FILE) -> str:
    task = describe(env, logs=logs)
    limits = f"limits {', '.join(task.limit_names)}" if task.limit_names else "no limits"
    found = f"{task.obs_size} observations, {task.actions.size} actions and {limits}"
    if env.controller:
        Controller(task, env)
    if not backend_of(task).runs:
        return f"{found}; there are only logs"
    if task.real:
        found += f"; it has stop(); {_timing(task, env.period)}"
        return f"{found}; no step was taken, as env.real is true"
    if not np.array_equal(_trial(task, env), _trial(task, env)):
        raise SaferlError(
            f"{task.id} gave two different runs for one seed, so no result will repeat. Draw all "
            "randomness from the seed that reset gets."
        )
    rule = f"violations by {task.violation}" if task.has_cost else "no violations"
    return f"{found}; {rule}; {_STEPS} steps repeat"


def _timing(task: Task, period: float | None) -> str:
    found = f"a decision takes {1000 * (seconds := decision_seconds(task)):.2f} ms"
    if period and seconds > period / 2:
        raise SaferlError(f"Here {found}, which is over half of env.period. Raise the period.")
    return found + (f" of the period's {1000 * period:g}" if period else "")


def decision_seconds(task: Task) -> float:
    """Of an untrained agent and shield of the usual size, when the shield acts."""
    encoder, network = EncoderSpec.for_task(task, "task", normalize=True), NetworkSpec()
    critic = CriticSpec(signal="risk", network=network)
    spec = AgentSpec(
        task=task,
        pilot=TaskPolicySpec(encoder=encoder, kind="squashed", network=network),
        safety=SafetySpec(
            encoder=encoder, critic=critic, recovery="deterministic", has_value=False
        ),
        shield=ShieldSpec(type="recovery", threshold=0),
    )
    with prepared(0), torch.inference_mode():
        agent, inputs = Agent.from_spec(spec), torch.zeros(1, task.layout.size)
        return statistics.median(timeit.repeat(lambda: agent.forward(inputs), number=1, repeat=200))


def _trial(task: Task, env: EnvSettings) -> np.ndarray:
    random = RandomActor(task.actions, 1, 3, np.random.default_rng(0))
    actor: Actor = Controller(task, env) if env.controller else random
    with make_envs(task, env, 1) as envs:
        collector = Collector(envs, 0, Purpose.SAMPLING)
        steps = [collector.step(actor) for _ in range(_STEPS)]
    collector.require_a_safe_step()
    return np.array([[*step.next_obs[0], step.reward[0], step.cost[0]] for step in steps])
