"""Steps in the owner's simulator, which cover what a machine must not be taken through."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.settings import EnvSettings
from saferl_core.rollout.actors import Decision, RandomActor, View
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.factory import describe_the_simulator, make_envs
from saferl_core.rollout.seeds import Purpose

_STEPS = 12_000  # a twin's fit gains little from more
_DITHER = (0.1, 1.5)  # half-ranges, from and to: the controller's own way, up to crashes
_HOLDS = (3, 10)  # steps for which a random action is held; they add up


def simulate(task: Task, env: EnvSettings, seed: int) -> Transitions:
    """The owner's controller, or else no action, with a dither of another size in each episode."""
    simulator, settings = describe_the_simulator(task, env)
    rng, middle = np.random.default_rng([seed, Purpose.SAMPLING]), np.array(task.actions.middle)
    randoms = [RandomActor(task.actions, 1, hold, rng) for hold in _HOLDS]
    controller = Controller(simulator, settings) if env.controller else None
    level = 0.0

    def act(view: View) -> Decision:
        nonlocal level
        if view.step[0] == 0:
            level = rng.uniform(*_DITHER)
        decision = controller(view) if controller else Decision(np.array([task.actions.neutral]))
        dither = np.mean([random(view).action - middle for random in randoms], 0)
        return decision.overridden(decision.action + level * dither)

    with make_envs(simulator, settings, 1) as envs:
        collector = Collector(envs, seed, Purpose.SAMPLING)
        steps = Transitions.concatenate([collector.step(act) for _ in range(_STEPS)])
    steps.truncated[-1] = not steps.terminated[-1]
    return steps
