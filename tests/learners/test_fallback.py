"""Who drives while a learner is new."""

from types import SimpleNamespace

import numpy as np

from saferl_core.agent.agent import Agent, TaskPolicy, TaskPolicySpec
from saferl_core.learners.fallback import FallbackPolicy
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.networks import NetworkSpec
from saferl_core.rollout.actors import Decision
from tests.harness import settle, table, toy


def test_the_copy_finishes_an_episode_that_falls_further_behind_than_the_controllers_did():
    _, task = settle(toy("Cart"))
    encoder = EncoderSpec.for_task(task, "task", False)
    spec = TaskPolicySpec(encoder=encoder, kind="squashed", network=NetworkSpec())
    first = table(8, reward=[1, -1, 1, 3] * 2, step=[0, 1, 2, 3] * 2)  # 2 behind its rate of 1
    fallback = FallbackPolicy(agent := Agent(task, TaskPolicy(task.actions, spec)), first, envs=1)

    def learner_drives(rewards):
        shown = {"env": np.array([0]), "inputs": lambda _: np.zeros((1, agent.layout.size))}
        views = [
            SimpleNamespace(step=np.array([step]), previous_reward=np.array([reward]), **shown)
            for step, reward in enumerate([0, *rewards])
        ]
        proposed = Decision(np.ones((1, 1)))
        return [fallback.review(view, proposed).action.item() == 1 for view in views]

    assert all(learner_drives([-1, 9, -1]))
    assert learner_drives([-1, 0, 9]) == [True, True, False, False]
    assert all(learner_drives([1, 1]))
