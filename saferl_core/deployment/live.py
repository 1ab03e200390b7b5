"""Watching a saved agent in a window."""

from collections.abc import Callable

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import require_suitable
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.hosted import HostedFamily
from saferl_core.envs.interface import Envs
from saferl_core.envs.local import LocalEnvs
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.violations import RuledEnvs
from saferl_core.evaluation.trials import deployed
from saferl_core.rollout.factory import describe, family_of, make_envs
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose

_SIZE = 480  # pixels a side
_FRAME_SECONDS = 0.02  # a Safety Gym step, so that it plays at about real speed


def watch(agent: Agent, env: EnvSettings, episodes: int, seed: int) -> None:
    task = describe(env)
    if task.is_a_machine:
        raise SaferlError("saferl play is for simulators. On a machine, evaluate plays the agent.")
    if agent.task_policy is None:
        raise SaferlError("This model is a shield alone, with no task policy. Name an agent.")
    require_suitable(agent, task, "This agent")
    envs, show = _own_window(task, env) if backend_of(task).has_a_window else _our_window(task, env)
    with envs:
        played = play(envs, deployed(agent), episodes, seed, Purpose.EVALUATION, watch=show)
    for total, violations in zip(played["return"], played["violations"], strict=True):
        print(f"return {total:.2f}, violations {violations:.0f}")


def _own_window(task: Task, env: EnvSettings) -> tuple[Envs, Callable[[Transitions], None]]:
    """With Gymnasium's `human` mode, a task draws itself at each step."""
    family = family_of(task)
    assert isinstance(family, HostedFamily)
    simulator = LocalEnvs(lambda *_: family.open(env, "human"), task, env, 1, task.info_keys, False)
    return RuledEnvs(simulator, env), lambda _: None


def _our_window(task: Task, env: EnvSettings) -> tuple[Envs, Callable[[Transitions], None]]:
    from matplotlib import pyplot

    figure = pyplot.figure(task.id)
    if figure.canvas.required_interactive_framework is None:
        raise SaferlError("There is no display to open a window on. See data/evaluate/videos.")
    picture = figure.figimage(np.zeros((_SIZE, _SIZE, 3)), resize=True)
    envs = make_envs(task, env, 1, render=True)

    def show(_: Transitions) -> None:
        picture.set_data(envs.render(np.zeros(1, int), _SIZE)[0])
        pyplot.pause(_FRAME_SECONDS)

    return envs, show
