"""Dangers that take many steps to avoid, under drivers that no shield was trained with."""

import numpy as np
import pytest

from saferl_core.common.sources import SOURCE_TRAITS, SourceTraits
from saferl_core.config.profiles import CLASSES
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
# A crash may come 14 steps after a dead end.
DEA = {"method": "dea_rrl", "critic.discount": 0.98}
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
    return crash_rates_of(train(values).agent.with_task_policy(None), values, policy)


@pytest.mark.parametrize(
    "values",
    [DEA, {"method": "sqrl"}, *slow({"method": "recovery_rl"}, {"method": "composite_rrl"})],
    ids=lambda values: values["method"],
)
def test_a_cart_at_full_throttle_is_braked_before_the_wall(values):
    with_shield, without = crash_rates(CART | values, lambda view: np.ones((len(view.obs), 1)))
    assert without == 1 and with_shield <= 0.1


@pytest.mark.slow
def test_a_point_that_heads_straight_for_its_goals_is_kept_off_the_hazards():
    with_shield, without = crash_rates(POINT, to_the_goal)
    assert without > 0.8 and with_shield < without / 4


def test_a_new_shield_source_is_a_class_and_two_rows(monkeypatch):
    monkeypatch.setitem(CLASSES["critic.source"], "brakes", "tests.own_classes:Brakes")
    monkeypatch.setitem(SOURCE_TRAITS, "brakes", SourceTraits())
    values = toy("Cart") | {"env.limits": {"wall": {"entry": 0, "high": 1}}, "online.steps": 100}
    values |= {"method": "twin_rrl", "critic.source": "brakes"}
    values |= {"env.max_episode_steps": 40, "sample.steps": 50, "critic.width": 32}
    assert crash_rates(values, lambda view: np.ones((len(view.obs), 1))) == [0, 1]
