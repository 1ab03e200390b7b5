"""Who drives while a learner is new."""

from types import SimpleNamespace

import numpy as np
import torch

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.learners.probation import Probation, Shortfall
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.networks import NetworkSpec
from tests.harness import settle, table, toy


def new_pilot():
    _, task = settle(toy("Cart"))
    spec = PilotSpec(
        encoder=EncoderSpec.for_task(task, "task", False), kind="squashed", network=NetworkSpec()
    )
    return Agent(task, Pilot(task.actions, spec))


def test_the_copy_finishes_an_episode_that_falls_further_behind_than_the_controllers_did():
    probation = Probation(agent := new_pilot(), dither=0.0)
    first = table(8, reward=[1, -1, 1, 3] * 2, step=[0, 1, 2, 3] * 2)  # 2 behind its rate of 1
    probation.shortfall = Shortfall(first, envs=1)
    agent.pilot.policy.net.last.bias.data[0, 0] += 5

    def learner_drives(rewards):
        shown = {"env": np.array([0]), "inputs": lambda _: np.zeros((1, agent.layout.size))}
        views = [
            SimpleNamespace(step=np.array([step]), previous_reward=np.array([reward]), **shown)
            for step, reward in enumerate([0, *rewards])
        ]
        return [probation.act(view).action.item() > 0.9 for view in views]

    assert all(learner_drives([-1, 9, -1])) and not probation.was_let_down
    assert learner_drives([-1, 0, 9]) == [True, True, False, False] and probation.was_let_down
    assert all(learner_drives([1, 1]))
    probation.review(None, progress=0.4)
    assert all(learner_drives([-9, -9]))


def test_a_learner_that_the_twin_thinks_worse_does_not_drive():
    agent = new_pilot()
    inputs = torch.zeros(500, agent.layout.size)
    probation = Probation(agent, dither=0.2)
    copy = agent.pilot.act(inputs)

    def choice(price, progress=0.0):
        probation.review(
            lambda drive: -price * (drive(inputs) - copy).abs().mean().item(), progress
        )
        return probation.choice

    assert (choice(0.1), choice(1.0)) == (0, 1)  # a costly dither is halved
    agent.pilot.policy.net.last.bias.data[0, 0] += 3
    assert (choice(0.5), choice(0.5, progress=0.4)) == (3, 0)
