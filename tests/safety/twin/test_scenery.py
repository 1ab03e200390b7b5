"""Vases and walls: their margins against safety-gymnasium, and shields that never met them."""

import mujoco
import numpy as np
import pytest
import torch

from saferl_core.api import Sampler
from saferl_core.datasets.margins import margins_of
from saferl_core.envs.safety_gym import reference
from saferl_core.navigation.scenery import scenery_of
from saferl_core.navigation.sensors import OUTLINES, REACH
from saferl_core.nn.encoders import Encoder, EncoderSpec
from saferl_core.rollout.actors import Decision, shielded
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose
from saferl_core.safety.twin.kinds import new_twin
from tests.harness import settle, table
from tests.twins import QUICK_TWIN, shield_from

VASES = slice(-16, None)


def at_a_vase(obs):
    bearing = (obs[:, VASES].argmax(1) + 8.5) % 16 - 8
    return np.c_[np.abs(bearing) < 2, bearing.clip(-1, 1)]


def straight_on(obs):
    return np.tile([1.0, 0.0], (len(obs), 1))


@pytest.mark.slow
def test_the_quick_cost_of_vases_is_the_original_one():
    ours, theirs = (
        make("SafetyPointGoal2-v0") for make in (reference.Navigation, reference.unmodified)
    )
    obs, seen = ours.reset(seed=1)[0], []
    theirs.reset(seed=1)
    for _ in range(200):
        action = at_a_vase(obs[None])[0]
        obs, *_, info = ours.step(action)
        assert info == theirs.step(action)[-1]
        seen.append((info["cost_vases_contact"], info["cost_vases_velocity"]))
    assert {(0, 0), (0, 1), (1, 1)} <= set(seen)


@pytest.mark.parametrize("robot", ["Point", pytest.param("Car", marks=pytest.mark.slow)])
def test_no_vase_is_touched_while_its_margin_is_positive(robot):
    policy = (lambda view: at_a_vase(view.obs)) if robot == "Point" else None
    with Sampler(f"Safety{robot}Goal2-v0", hold=50, envs=4) as source:
        steps, task = source.steps(policy, 1200 if policy else 15_000), source._task
    margins = margins_of(task, steps[steps.violated])
    touched = margins[margins[:, 0] > 0, 1]
    assert task.limit_names == ["hazards", "vases"]
    assert len(touched) >= 4 and -0.2 < touched.min() < touched.max() < 0


@pytest.mark.parametrize("robot", REACH)
def test_a_robot_lies_within_its_outline_however_it_steers(robot):
    simulator, rng = reference.Navigation(f"Safety{robot}Goal0-v0"), np.random.default_rng(0)
    simulator.reset(seed=0)
    model, data, hit = simulator.task.model, simulator.task.data, np.zeros(1, np.int32)
    body, covered = data.body("agent"), []
    for steering in (-1, 1):
        for _ in range(20):
            simulator.step(np.array([0.0, steering]))
        for x, y in rng.uniform(-0.3, 0.3, (3000, 2)):
            above = body.xpos + body.xmat.reshape(3, 3) @ [x, y, 1]
            mujoco.mj_ray(model, data, above, np.array([0, 0, -1.0]), None, 0, -1, hit)
            if hit[0] >= 0 and model.body_rootid[model.geom_bodyid[hit[0]]] == body.id:
                discs = OUTLINES.get(robot, [(0, REACH[robot])])
                covered.append(min(np.hypot(x - ahead, y) - radius for ahead, radius in discs))
    assert len(covered) > 300 and -0.02 < max(covered) < 0.002


@pytest.mark.parametrize("level", [1, 2])
def test_margin_features_and_twin_agree_with_the_simulator_on_where_the_walls_are(level):
    task_id, rng = f"SafetyPointCircle{level}-v0", np.random.default_rng(0)
    task, simulator, seen = settle({"env.id": task_id})[1], reference.Navigation(task_id), []
    for seed in range(3):
        simulator.reset(seed=seed)
        for _ in range(120):
            obs, _, cost, *_ = simulator.step(np.array([1, rng.uniform(-0.3, 0.5)]))
            seen.append([*obs, cost, 1.125 - np.abs(simulator.task.agent.pos[:level]).max()])
    obs, (costs, truth) = np.array(seen)[:, :-2], np.array(seen)[:, -2:].T
    margins = margins_of(task, table(len(obs), task.obs_size, next_obs=obs))[:, 0]
    assert task.limit_names == ["walls"] and 0 < costs.mean() < 1
    np.testing.assert_allclose(margins, truth, atol=1e-5)
    np.testing.assert_array_equal(margins < 0, costs > 0)

    def room(obs):
        features = Encoder(EncoderSpec.for_task(task, "safety", False))(obs.float())
        return 0.35 * features[:, -6:][:, 2::3]

    np.testing.assert_allclose(
        room(torch.tensor(obs))[:, :level].amin(1), truth.clip(-0.1), atol=4e-3
    )
    (walls,), drawn = scenery_of(task), torch.zeros(500, task.obs_size)
    points = walls.scatter(torch.zeros(500), torch.ones(500, dtype=torch.bool))
    walls.draw(drawn, points.real, points.imag)
    np.testing.assert_allclose(room(drawn), walls.clearances(points.real, points.imag), atol=4e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "driver"), [("Goal2", at_a_vase), ("Circle1", straight_on)])
def test_a_twin_shields_from_what_it_only_imagined(name, driver):
    values = {"method": "twin_rrl", "env.id": f"SafetyPoint{name}-v0", "env.max_episode_steps": 400}
    values |= QUICK_TWIN | {"critic.twin.first_caution": 0.12, "pretrain.updates": 2500}
    with Sampler(values["env.id"], hold=20, seed=1) as source:
        steps = source.steps(None, 1500)
    shield, (params, task) = shield_from(values, steps[~steps.violated]), settle(values)

    def drive(view):
        return Decision(driver(view.obs))

    with make_envs(task, params.env, 20) as envs:
        guarded, alone = (
            (play(envs, actor, 20, 0, Purpose.EVALUATION)["violations"] > 0).mean()
            for actor in (shielded(drive, shield), drive)
        )
    assert guarded <= 0.05 and alone > 0.6


def test_the_twin_finds_the_corner_at_which_the_points_thrust_saturates():
    """An agent keeps its actions at the bounds, so few steps show that corner."""
    torch.manual_seed(0)
    rng, (_, task) = np.random.default_rng(0), settle({})

    def bold(view):
        return Decision(np.tanh(4 * rng.normal(size=(len(view.obs), 2)) + [1, 0]))

    with Sampler("SafetyPointGoal1-v0", envs=32) as sampler:
        steps = sampler.steps(bold, 16_000)
    twin = new_twin(task, steps, members=2)
    twin.fit_model(steps, updates=1200)
    assert twin.errors()["velocimeter_0"] < 0.05
