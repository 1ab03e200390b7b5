"""When episodes go on, a shield must lead out of a violation, under a driver that would stay."""

import numpy as np
import pytest
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.shields import ShieldSpec
from saferl_core.api import Sampler
from saferl_core.maths.returns import lasting_risk_target
from saferl_core.rollout.factory import make_envs
from tests.harness import pretrain, sample, settle, toy
from tests.twins import QUICK_TWIN, shield_from

GOES_ON = {"env.violation_ends_episode": False}
ROBOTS = np.arange(200)


def still_inside(shield, steps=100):
    """The share of idle robots, each put at rest within a hazard, that are in one at the end."""
    params, task = settle(GOES_ON)
    with make_envs(task, params.env, len(ROBOTS)) as envs:
        envs.reset(ROBOTS, ROBOTS)
        offsets = np.random.default_rng(0).uniform(-0.13, 0.13, (len(ROBOTS), 2))
        envs.simulators.bodies[:, :2] = envs.simulators.places[:, 1, :2] + offsets
        action = idle = torch.zeros(len(ROBOTS), 2)
        for _ in range(steps):
            envs.start_step(ROBOTS, action.numpy())
            outcome = envs.finish_step()
            if shield is not None:
                with torch.no_grad():
                    action = shield.guard(torch.from_numpy(outcome.next_obs), idle)[0]
    return outcome.cost.mean()


def test_a_longer_stay_is_the_greater_risk():
    violated, terminated = torch.tensor([[1.0, 1, 1, 1, 0], [0.0, 0, 0, 1, 0]])
    next_risk = torch.tensor([[0.1], [0.8], [1.0], [0.1], [0.8]])
    targets = lasting_risk_target(violated, terminated, next_risk, 0.9)
    assert targets[:, 0].tolist() == pytest.approx([0.73, 0.82, 1, 1, 0.72])


def test_without_a_shield_they_all_stay():
    assert still_inside(None) == 1


@pytest.mark.slow
def test_the_twins_shield_leads_out():
    with Sampler("SafetyPointGoal1-v0", hold=20, seed=1) as source:
        steps = source.steps(None, 1500)
    values = GOES_ON | QUICK_TWIN | {"method": "twin_rrl", "critic.twin.recovery_updates": 120}
    assert still_inside(shield_from(values, steps[~steps.violated])) <= 0.02


@pytest.mark.slow
def test_the_shield_from_crashes_leads_out():
    values = GOES_ON | {"method": "dea_rrl", "pretrain.updates": 10_000, "sample.steps": 4_000_000}
    params, task = settle(values)
    shield = Agent(task, None, pretrain(values).agent.safety, ShieldSpec.of(params.shield))
    assert still_inside(shield, steps=200) <= 0.04  # with a flat risk inside, 16% stay


def test_a_twins_first_steps_do_not_linger_in_a_violation():
    values = toy("Cart") | GOES_ON | {"method": "twin_rrl", "env.bounds": [[0, -1.1, 0.6]]}
    steps = sample(*settle(values))
    assert steps.violated.any() and steps.ended[steps.violated].all()
