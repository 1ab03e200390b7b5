"""Actuators that are weak, strong or late, the history of actions, and what the learner pays."""

import numpy as np
import pytest
import torch

from saferl_core.api import Decision, SaferlError
from saferl_core.common.task import Actions
from saferl_core.datasets.past import with_past
from saferl_core.evaluation.verdicts import judge_shield
from saferl_core.rollout.actors import shielded
from saferl_core.safety.twin.crash_tests import most_borne
from saferl_core.safety.twin.kinds import new_twin
from tests.harness import go, online_job, settle, toy
from tests.toys import Cart
from tests.twins import (
    BOUNDED_TWIN,
    QUICK_MACHINE,
    QUICK_TWIN,
    REMEMBERS,
    WALL,
    gradients_of,
    played,
    shield_from,
    steps_of,
    wander,
)


def test_the_twin_of_a_late_plant_finds_the_delay():
    steps, (_, task) = (
        steps_of("LateCart", 600, episode_limit=20),
        settle(toy("LateCart") | WALL | {"env.history": 1}),
    )
    (twin := new_twin(task, steps, 4)).fit_model(with_past(task, steps), 5)
    np.testing.assert_allclose(gradients_of(twin)[1, 2:], [0, Cart.STEP], atol=1e-3)


@pytest.mark.guard
def test_only_a_tolerant_shield_brakes_a_cart_whose_actuators_are_weak_and_late():
    steps = steps_of("Cart", 1200, wander, envs=6, episode_limit=100, action_noise=0.3)
    values = toy("Cart") | WALL | QUICK_TWIN | {"env.max_episode_steps": 60}

    def crashes(tolerance):
        shield = shield_from(values | tolerance, steps[~steps.violated])
        floored = shielded(lambda view: Decision(np.ones((len(view.obs), 1))), shield)
        return played(values, floored, 40, gain=0.7, delay=1)[1]["violation_rate"]

    assert crashes({}) > 0.5
    assert crashes({"env.history": 1, "critic.twin.delay": 1, "critic.twin.gain_error": 0.3}) == 0


def test_the_last_refit_corrects_the_twin_and_gives_up_unvisited_ground():
    values = REMEMBERS | {
        "critic.twin.settles_at": 200,
        "online.steps": 200,
        "sac.update_ratio": 0.05,
    }
    job, regions = online_job(values | {"env.max_episode_steps": 20}), {}
    twin = job.refitter.twin
    while not job.finished:
        job.advance()
        region = twin.region
        places = region.anchors * region.length_scale + region.centre
        box = torch.stack([region.centre - region.radius, region.centre + region.radius])
        regions[job.refitter.fitted_at] = places, box, twin.errors()
    first, widened, settled = regions.values()
    assert not first[0].allclose(widened[0]) and widened[0].allclose(settled[0], atol=1e-4)
    inward = (settled[1] - widened[1]) * torch.tensor([[1], [-1]])
    assert inward.min() > -1e-5 and inward.max() > 0.1 and widened[2] != settled[2]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (BOUNDED_TWIN | {"critic.twin.delay": 2, "env.history": 1}, "Raise env.history to 2"),
        (BOUNDED_TWIN | {"online.action_change_cost": 1.0}, "Set env.history to 1"),
        (BOUNDED_TWIN | {"critic.twin.gain_error": [0.1, 0.2]}, "one number, or 1"),
        ({"method": "dea_rrl", "env.history": 1}, "learns from crashes has no env.history"),
        ({"method": "sac", "online.learner": "apg"}, "apg learns in the twin"),
        ({"method": "sac", "shield.correction_cost": 1.0}, "no effect without a shield"),
        (toy("DiscreteLedge") | {"method": "sac", "env.history": 1}, "needs Box actions"),
    ],
)
def test_keys_that_cannot_work_are_refused(values, message):
    with pytest.raises(SaferlError, match=message):
        settle(toy("Cart") | values)


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.guard
def test_a_shield_claims_only_the_gain_error_that_it_bears_and_a_refusal_names_that(capsys):
    values = toy("Hoist") | QUICK_MACHINE | {"env.controller": "tests.toys:hold_the_load"}
    values |= {"env.limits": {"floor": {"entry": 0, "low": -2, "high": 2}}, "online.steps": 0}
    values |= {"env.max_episode_steps": 150, "evaluate.episodes": 2}
    metrics = go(values)
    assert metrics["twin"]["trusted"] and metrics["twin"]["gain_error"] == 0.1
    assert "learns again for 10%" in capsys.readouterr().out
    assert "actuators that are 10% off" in str(judge_shield(metrics))
    with pytest.raises(SaferlError, match=r"floor, .* 20% too weak.*pass with .*gain_error 0\.1\."):
        go(values | {"critic.twin.gain_error": 0.2, "online.steps": 100})


def test_a_gain_error_is_the_same_in_celsius_and_in_kelvin():
    celsius, kelvin = (Actions(low=(20 + zero,), high=(45 + zero,)) for zero in (0, 273))
    assert (celsius.neutral, kelvin.neutral) == ([20], [293])
    assert Actions(low=(-5, -9), high=(3, -1)).neutral == [0, -1]


def test_only_the_action_that_cannot_bear_a_gain_error_gets_a_smaller_one():
    limits = {"heat": {"entry": 0, "high": 3.53}, "mould": {"entry": 1, "high": 9}}
    values = toy("Greenhouse") | {"env.limits": limits, "env.real": False, "method": "twin_rrl"}
    values |= {"env.names": ["warmth", "damp", "weather"], "env.exogenous": ["weather"]}
    params, task = settle(values | {"env.max_episode_steps": 150, "critic.twin.gain_error": None})
    steps = steps_of("Greenhouse", 600, episode_limit=50, real=False)
    (twin := new_twin(task, steps, 4)).fit_model(steps, 5)
    twin.fit_region(steps, 10.0)

    def settle_at_three(inputs):  # or at 3.45 if it is 15% too strong
        return torch.column_stack([0.75 - 0.15 * inputs[:, 2], torch.full([len(inputs)], 0.75)])

    assert most_borne(settle_at_three, twin, steps, params.critic.twin) == [0.15, 0.2]
