"""Known answers for the twin, and for a shield that has seen no crash."""

import numpy as np
import pytest
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.shields import ShieldSpec
from saferl_core.api import Sampler
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.storage import load_twin, save_twin
from tests.harness import ROOT, finish, pretraining_job, settle, table, toy
from tests.test_shields import crash_rates_of, to_the_goal
from tests.toys import Cart, Spring, park

WALL = {"env.limits": {"wall": {"entry": 0, "high": 1, "scale": 1}}, "method": "twin_rrl"}
QUICK = {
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


def steps_of(name, count, policy=None, **options):
    with Sampler(f"tests.toys:{name}", source=str(ROOT / "tests"), **options) as source:
        return source.steps(policy, count)


def fitted(name, steps, updates=300):
    twin = new_twin(settle(toy(name) | WALL)[1], steps, members=4)
    twin.fit_model(steps, updates)
    twin.fit_region(steps, 1.0)
    return twin


def test_a_linear_plant_gives_up_its_matrices_and_noise_and_the_networks_fade_out(tmp_path):
    save_twin(fitted("Spring", steps_of("Spring", 4000, episode_limit=100)), tmp_path)
    twin = load_twin(tmp_path)
    dynamics = twin.model.dynamics
    assert twin.spec.entries == (0, 1)  # the set point is left out
    np.testing.assert_allclose(
        dynamics.affine()[0], np.c_[Spring.A - np.eye(2), Spring.B], atol=0.015
    )
    np.testing.assert_allclose(dynamics.error[0], Spring.NOISE, rtol=0.05)
    by_networks = dynamics.network_weight * dynamics.net(torch.randn(400, 3)).detach()
    assert (by_networks.square().mean((0, 1)).sqrt() < 0.1 * dynamics.error[0]).all()


def test_networks_learn_a_bend_and_shrink_the_trusted_region():
    rng = np.random.default_rng(0)
    obs, action = rng.uniform(-1, 0.9, (2000, 2)), rng.uniform(-1, 1, (2000, 1))
    straight, bent = (
        fitted(
            "Cart",
            table(
                2000,
                2,
                step=np.arange(2000),
                obs=obs,
                action=action,
                next_obs=obs + 0.05 * (action + extra),
            ),
        )
        for extra in (0.01 * rng.normal(size=obs.shape), obs[:, :1] ** 2)
    )
    assert bent.model.dynamics.error.max() < 0.05 * np.std(obs[:, 0] ** 2) / 5
    beyond = bent.model.dynamics(torch.tensor([[1.1, 0.0, 0.0]] * 4), noise=0)[:, 0].mean().item()
    assert beyond == pytest.approx(0.05 * 1.1**2, abs=0.01)  # level beyond 0.9, it would be 0.04
    lengths = bent.region.length_scale
    assert lengths[0] < straight.region.length_scale[0] / 4 and lengths[0] < lengths[1] / 4


def test_a_twin_that_explains_nothing_says_so_and_stays_near_the_data():
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 0, (500, 2))
    noise = table(500, 2, obs=obs, next_obs=obs + rng.normal(0, 0.2, obs.shape), action=obs[:, :1])
    noise.step = np.arange(500)
    job = pretraining_job(*settle(toy("Cart") | WALL | QUICK), noise)
    job.advance()
    said = " ".join(job.findings["doubts"])
    assert (
        "explains no entry" in said
        and "action_0 only ever followed the state" in said
        and "action_0 only ever followed the state" in said
    )
    assert job.curve.points[0]["twin_error_obs_0"] > 0.9
    whole = np.concatenate([noise.obs, noise.next_obs])
    np.testing.assert_allclose(job.twin.region.radius, 1.25 * np.ptp(whole, axis=0) / 2, rtol=1e-4)


def wander(view):
    swing = np.sin(view.step / 7 + view.env)
    return np.clip(0.6 * np.array(park(view.obs.T)[0]) + swing - 0.3, -1, 1)


def shield_from(values, steps):
    assert not steps.violated.any()
    params, task = settle(values)
    safety = finish(pretraining_job(params, task, steps)).agent.safety
    return Agent(task, None, safety, ShieldSpec.of(params.shield))


@pytest.mark.parametrize("critic", ["dqn", pytest.param("iqn", marks=pytest.mark.slow)])
def test_a_cart_is_braked_at_its_stopping_distance_plus_the_margin(critic):
    steps = steps_of("Cart", 1200, wander, envs=6, episode_limit=100, action_noise=0.3)
    values = (
        toy("Cart")
        | WALL
        | QUICK
        | {"critic.type": critic, "env.max_episode_steps": 60, "pretrain.updates": 2500}
    )
    shield = shield_from(values, steps[~steps.violated])
    places = torch.linspace(-0.5, 1, 1500)
    for speed in (0.6, 0.8, 1.0):
        obs = torch.column_stack([places, torch.full_like(places, speed)])
        unsafe = shield.guard(obs, torch.ones(len(obs), 1))[2]
        faster = speed + Cart.STEP  # after the proposed step
        stopping = Cart.STEP * faster + faster * (faster - Cart.STEP) / 2
        # Recovery brakes with a little less than all its force, so it may begin a little early.
        assert 0.9 < (1 - places[~unsafe].max().item()) / (stopping + 0.1) < 1.2
    with_shield, without = crash_rates_of(shield, values, lambda view: np.ones((len(view.obs), 1)))
    assert (with_shield, without) == (0, 1)


@pytest.mark.guard
def test_a_point_learns_its_own_motion_and_avoids_hazards_that_it_never_touched():
    with Sampler("SafetyPointGoal1-v0", hold=20, seed=1) as source:
        steps = source.steps(None, 1500)
    values = {"method": "twin_rrl"} | QUICK | {"critic.twin.first_caution": 0.12}
    twin = new_twin(settle(values)[1], steps, members=4)
    twin.fit_model(steps, 1)
    assert twin.model.seconds.item() == pytest.approx(0.02, rel=0.03) and twin.model.slip == 1
    shield = shield_from(values, steps[~steps.violated])
    with_shield, without = crash_rates_of(shield, values, to_the_goal)
    assert without > 0.8 and with_shield <= 0.04
