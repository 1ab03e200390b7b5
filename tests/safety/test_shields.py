"""Dangers that take many steps to avoid, under drivers that no shield was trained with."""

import numpy as np
import pytest
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.common.plugin import Plugin
from saferl_core.common.sources import SOURCE_TRAITS, SourceTraits
from saferl_core.config.profiles import CLASSES
from saferl_core.nn.descent import Descent
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.safety.source import Untouched, risk_critic_spec
from tests.harness import slow, toy, train
from tests.twins import crash_rates_of, to_the_goal

CART = toy("Cart") | {
    "env.max_episode_steps": 40,
    "sample.steps": 20_000,
    "pretrain.updates": 700,
    "critic.width": 32,
    "critic.learning_rate": 0.01,
    "critic.polyak": 0.1,
    "critic.discount": 0.9,
    "sac.width": 32,
    "sac.update_ratio": 0.1,
    "online.steps": 600,
    "online.evaluations": 0,
}
POINT = {
    "method": "dea_rrl",
    "sample.steps": 1_500_000,
    "pretrain.updates": 1500,
    "critic.width": 64,
    "critic.polyak": 0.1,
    "online.steps": 500,
    "online.evaluations": 0,
}


def crash_rates(values, policy):
    return crash_rates_of(train(values).agent.with_pilot(None), values, policy)


class Brakes(Plugin):
    """A source that needs no crash: it knows the cart, and that v² / 2 is its way to a halt."""

    def __init__(self, config):
        self.config = config

    def pretrain(self, settings, data, held_out=None):
        task, critic = self.config.task, risk_critic_spec(self.config.critic)
        encoder = EncoderSpec.for_task(task, "safety", normalize=False)
        spec = SafetySpec(encoder=encoder, critic=critic, recovery="deterministic", has_value=False)
        shield = SafetyModel(task.actions, spec)
        shield.recovery.net.last.bias.data.fill_(-50)
        descent = Descent("risk", shield.critic.parameters(), 1e-2)
        for _ in range(300):
            place, speed, action = 4 * torch.rand(3, 256, 1) - 2
            doomed = (place + speed.relu().square() / 2 > 0.4).float()
            risk = shield.critic.embed(torch.cat([place, speed], 1), action).sigmoid()
            descent.minimise((risk - doomed).square().mean())
        return Untouched(Agent(task, None, shield))

    def refitter(self, run):
        return None


@pytest.mark.parametrize(
    "method",
    ["dea_rrl", "sqrl", *slow("recovery_rl", "composite_rrl")],
)
def test_a_cart_at_full_throttle_is_braked_before_the_wall(method):
    with_shield, without = crash_rates(
        CART | {"method": method}, lambda view: np.ones((len(view.obs), 1))
    )
    assert without == 1 and with_shield <= 0.1


@pytest.mark.slow
def test_a_point_that_heads_straight_for_its_goals_is_kept_off_the_hazards():
    with_shield, without = crash_rates(POINT, to_the_goal)
    assert without > 0.8 and with_shield < without / 4


def test_a_new_shield_source_is_a_class_and_two_rows(monkeypatch):
    monkeypatch.setitem(CLASSES["critic.source"], "brakes", f"{__name__}:Brakes")
    monkeypatch.setitem(SOURCE_TRAITS, "brakes", SourceTraits())
    values = toy("Cart") | {"env.limits": {"wall": {"entry": 0, "high": 1}}, "online.steps": 100}
    values |= {"method": "twin_rrl", "critic.source": "brakes"}
    values |= {"env.max_episode_steps": 40, "sample.steps": 50, "critic.width": 32}
    assert crash_rates(values, lambda view: np.ones((len(view.obs), 1))) == [0, 1]
