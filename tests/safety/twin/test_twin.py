"""Known answers for the twin, and for a shield that has seen no crash."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from saferl_core.api import Sampler
from saferl_core.safety.twin import kinds
from saferl_core.safety.twin.dynamics import Dynamics
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.lqr import Lqr
from saferl_core.safety.twin.plant.constraints import Limits
from saferl_core.safety.twin.plant.model import PlantModel
from saferl_core.safety.twin.plant.region import NearTheData
from saferl_core.safety.twin.rollouts import Rollouts
from saferl_core.safety.twin.storage import load_twin, save_twin
from saferl_core.safety.twin.twin import Twin
from tests.harness import TINY_TWIN, finish, online_job, pretraining_job, settle, table, toy
from tests.toys import Cart, Spring
from tests.twins import (
    QUICK_TWIN,
    WALL,
    crash_rates_of,
    fitted,
    gradients_of,
    half_fitted_cart,
    shield_from,
    steps_of,
    to_the_goal,
    wander,
)


def gradients_at(twin, places):
    state = twin.model.complete(torch.tensor(places * 2)).requires_grad_()
    margins = twin.constraints.margins(twin.step(state, torch.zeros(4, 1), noise=0))
    return margins[:2, 0].tolist(), torch.autograd.grad(margins.sum(), state)[0][:2, 0].tolist()


class Sluggish(PlantModel):
    def step(self, state, actions, noise):
        return super().step(state, actions / 2, noise)


class Doubled(Limits):
    def margins(self, state):
        return 2 * super().margins(state)


def test_a_linear_plant_gives_up_its_matrices_and_noise_and_the_networks_fade_out(tmp_path):
    save_twin(fitted("Spring", steps_of("Spring", 4000, episode_limit=100)), tmp_path)
    twin = load_twin(tmp_path)
    dynamics = twin.model.dynamics
    assert twin.spec.entries == (0, 1)  # the set point is left out
    np.testing.assert_allclose(
        gradients_of(twin), np.c_[Spring.A - np.eye(2), Spring.B], atol=0.015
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
        for extra in (0.01 * rng.normal(size=obs.shape), np.abs(obs[:, :1]))
    )
    assert bent.model.dynamics.error.max() < 0.05 * np.std(np.abs(obs[:, 0])) / 5
    beyond = bent.model.dynamics(torch.tensor([[1.1, 0.0, 0.0]] * 4), noise=0)[:, 0].mean().item()
    assert 0.05 < beyond < 0.075  # it is 0.055, and would be 0.045 if it were level beyond 0.9
    lengths = bent.region.length_scale
    assert lengths[0] < straight.region.length_scale[0] / 4 and lengths[0] < lengths[1] / 4


def test_a_twin_that_explains_nothing_says_so_and_stays_near_the_data():
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 0, (500, 2))
    noise = table(500, 2, obs=obs, next_obs=obs + rng.normal(0, 0.2, obs.shape), action=obs[:, :1])
    noise.step = np.arange(500)
    job = pretraining_job(*settle(toy("Cart") | WALL | QUICK_TWIN), noise)
    job.advance()
    said = " ".join(job.findings.messages)
    assert "explains no entry" in said and "action_0 only ever followed the state" in said
    assert job.curve.points[0]["twin_error_obs_0"] > 0.9
    whole = np.concatenate([noise.obs, noise.next_obs])
    np.testing.assert_allclose(job.twin.region.radius, 1.25 * np.ptp(whole, axis=0) / 2, rtol=1e-4)


@pytest.mark.parametrize("critic", ["dqn", pytest.param("iqn", marks=pytest.mark.slow)])
def test_a_cart_is_braked_at_its_stopping_distance_plus_the_margin(critic):
    steps = steps_of("Cart", 1200, wander, envs=6, episode_limit=100, action_noise=0.3)
    values = (
        toy("Cart")
        | WALL
        | QUICK_TWIN
        | {"critic.type": critic, "env.max_episode_steps": 60, "pretrain.updates": 2500}
    )
    shield = shield_from(values, steps[~steps.violated])
    places = torch.linspace(-0.5, 1, 1500)
    for speed in (0.6, 0.8, 1.0):
        obs = torch.column_stack([places, torch.full_like(places, speed)])
        unsafe = shield.guard(obs, torch.ones(len(obs), 1))[2]
        faster = speed + Cart.STEP  # after the proposed step
        stopping = Cart.STEP * faster + faster * (faster - Cart.STEP) / 2
        # Recovery brakes with less than all its force and the critic leans, so it may begin early.
        assert 0.9 < (1 - places[~unsafe].max().item()) / (stopping + 0.1) < 1.5
    with_shield, without = crash_rates_of(shield, values, lambda view: np.ones((len(view.obs), 1)))
    assert (with_shield, without) == (0, 1)


@pytest.mark.guard
def test_a_point_learns_its_own_motion_and_avoids_hazards_that_it_never_touched():
    with Sampler("SafetyPointGoal1-v0", hold=20, seed=1) as source:
        steps = source.steps(None, 1500)
    values = {"method": "twin_rrl"} | QUICK_TWIN | {"critic.twin.first_caution": 0.12}
    twin = new_twin(settle(values)[1], steps, members=4)
    twin.fit_model(steps, 1)
    assert twin.model.seconds.item() == pytest.approx(0.02, rel=0.03) and twin.model.slip == 1
    shield = shield_from(values, steps[~steps.violated])
    with_shield, without = crash_rates_of(shield, values, to_the_goal)
    assert without > 0.8 and with_shield <= 0.04


def test_running_away_is_a_crash_and_a_strong_actuator_still_saturates():
    twin = half_fitted_cart()[0].twin
    far = twin.step(torch.tensor([[-1e4, 0.0]] * 4), torch.zeros(4, 1))
    assert (twin.clearances(far).amin(1) < 0).all()  # though it has no limit on that side
    rollouts = Rollouts(twin, torch.zeros(4, 2), torch.zeros(4, 0), gain=torch.full((4, 1), 1.5))
    assert rollouts.step(torch.ones(4, 1), noise=0)[:, 1].tolist() == pytest.approx(
        [0.1] * 4, abs=1e-3
    )


def test_neighbouring_rows_do_not_flatter_the_error():
    """Each run of 25 steps has a drift of its own, which only its own rows could give away."""
    rng, block = np.random.default_rng(0), np.arange(400) // 25
    obs = np.repeat(rng.uniform(-1, 0, (16, 2)), 25, 0) + rng.normal(0, 1e-3, (400, 2))
    steps = table(
        400, 2, obs=obs, next_obs=obs + rng.normal(0, 0.1, (16, 2))[block], step=range(400)
    )
    assert min(fitted("Cart", steps).errors().values()) > 0.7


def test_a_payload_and_a_coarse_sensor_are_state_and_a_set_point_is_not():
    rng, episode = np.random.default_rng(0), np.arange(600) // 50
    payload, wanted, push = (
        rng.uniform(1, 3, 12)[episode],
        rng.uniform(0, 9, 12)[episode],
        rng.uniform(-1, 1, 600),
    )
    speed, ticks = rng.uniform(-1, 0.5, 600), np.arange(601) // 20
    obs = np.column_stack([speed, payload, wanted, ticks[:-1]])
    after = np.column_stack([speed + 0.1 * push / payload, payload, wanted, ticks[1:]])
    task = settle(toy("Cart") | WALL)[1]
    task = task.model_copy(update={"parts": (task.parts[0].model_copy(update={"size": 4}),)})
    spec = new_twin(task, table(600, 4, obs=obs, next_obs=after, action=push[:, None]), 4).spec
    assert (spec.entries, spec.held) == ((0, 1, 3), (1,))


def test_a_target_that_only_tells_of_an_unseen_speed_is_a_set_point():
    rng, rows, (place, speed) = np.random.default_rng(0), [], (0.0, 0.0)
    for target in np.repeat(rng.uniform(-1, 0.5, 20), 30):
        push = 3 * (target - place) - 4 * speed + rng.normal(0, 0.05)
        speed += 0.2 * push
        rows.append((place, target, push, place := place + 0.1 * speed))
    rows = np.array(rows)
    steps = table(
        600, 2, obs=rows[:, :2], next_obs=rows[:, [3, 1]], action=rows[:, [2]], step=range(600)
    )
    task = settle(toy("Cart") | WALL | {"env.window": 1})[1]
    assert new_twin(task, steps, 4).spec.entries == (0,)


@pytest.mark.parametrize(
    "watched", [{"info": "energy"}, {"function": "tests.toys:energy"}], ids=list
)
def test_a_round_limit_pushes_inward_on_both_sides(watched):
    obs = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    steps = table(2000, 2, obs=obs, next_obs=0.99 * obs, step=range(2000))
    steps = replace(steps, extras={"info_energy": np.square(steps.next_obs).sum(1)})
    limits = {
        "env.limits": {"orbit": watched | {"high": 3, "scale": 1}},
        "env.names": ["place", "speed"],
    }
    twin = new_twin(settle(toy("CartWithEnergy") | limits)[1], steps, 4)
    twin.fit_model(steps, 300)
    twin.fit_region(steps, 1.0)
    margins, gradients = gradients_at(twin, [[0.6, 0.0], [-0.6, 0.0]])
    assert margins == pytest.approx([3 - 0.594**2] * 2, abs=0.03 if "info" in watched else 1e-4)
    assert gradients == pytest.approx([-1.18, 1.18], abs=0.25)


def test_a_new_model_and_a_new_kind_of_limit_are_a_class_each_and_one_row(monkeypatch):
    def build(spec):
        model = Sluggish(spec)
        backups = {"regulator": Lqr(model, limits := Doubled(model))}
        return Twin(model, limits, NearTheData(model), backups)

    mine = kinds.KINDS["plant"]._replace(build=build)
    monkeypatch.setattr(kinds, "KINDS", {"sluggish": mine} | kinds.KINDS)
    brief = {"online.steps": 140, "online.evaluations": 0, "sac.width": 8}
    job = finish(online_job(toy("Cart") | WALL | TINY_TWIN | brief))
    twin = job.refitter.twin
    state = twin.step(torch.zeros(4, 2), torch.ones(4, 1), noise=0)
    assert job.refitter.fitted_at and state[0, 1].item() == pytest.approx(0.05, abs=1e-3)
    assert twin.clearances(state, widened=False)[0, 0].item() == pytest.approx(2 * 0.995, abs=1e-3)


def test_a_product_is_found_and_holds_with_its_gradient_far_beyond_the_data():
    rng = torch.Generator().manual_seed(0)
    x = 2 * torch.rand(1000, 3, generator=rng) - 1
    y = (x[:, 0] * x[:, 1] + x[:, 2])[:, None] + 1e-3 * torch.randn(1000, 1, generator=rng)
    dynamics = Dynamics(3, 1, members=4, bends=True)
    dynamics.fit(x, y, updates=20, blocks=torch.arange(1000) // 25)
    far = torch.tensor([[3.0, -4.0, 0.0]] * 4, requires_grad=True)
    (guess := dynamics.forward(far, noise=0)).sum().backward()
    np.testing.assert_allclose(guess.detach(), -12, atol=0.05)
    np.testing.assert_allclose(far.grad, [[-4, 3, 1]] * 4, atol=0.05)
