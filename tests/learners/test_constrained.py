"""CPO, FOCOPS and the offline learners keep a limit whose best answer is known."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from saferl_core.api import SaferlError
from saferl_core.common.records import Record
from saferl_core.evaluation.totals import normalised
from saferl_core.maths.trust_region import conjugate_gradients, constrained_step
from saferl_core.nn.encoders import EncoderSpec
from tests.harness import finish, iql_job, online_job, settle, table, toy, train

ARMS = toy("CostlyArm") | {"penalty.cost_limit": 0.3, "online.envs": 20, "online.steps": 4000}
ARMS |= {"online.ppo.width": 16, "online.ppo.round_steps": 100, "online.evaluations": 0}
ARMS |= {"online.ppo.value_learning_rate": 0.01, "online.discount": 0.0}


@pytest.mark.parametrize("excess", [-5.0, -0.05, 0.05, 5.0])
def test_cpos_step_solves_its_programme(excess):
    rng = np.random.default_rng(0)
    root, gain = rng.normal(size=(4, 4)), rng.normal(size=4)
    curvature, cost = root @ root.T + np.eye(4), gain + rng.normal(size=4)
    tensors = [torch.tensor(it) for it in (gain, cost)]
    ways = [conjugate_gradients(torch.tensor(curvature).mv, it, 10) for it in tensors]
    limits = [{"type": "ineq", "fun": lambda x: 0.1 - x @ curvature @ x / 2}]
    limits += [{"type": "ineq", "fun": lambda x: -excess - cost @ x}] * (excess < 1)
    aim = -gain if excess < 1 else cost
    best = minimize(lambda x: aim @ x, np.zeros(4), constraints=limits, tol=1e-12).x
    np.testing.assert_allclose(constrained_step(*tensors, *ways, excess, 0.1), best, atol=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        {"method": "cpo"},
        {
            "method": "focops",
            "online.ppo.entropy_bonus": 0.3,
            "online.ppo.actor_learning_rate": 0.01,
        },
    ],
    ids=["cpo", "focops"],
)
def test_the_richer_arm_is_pulled_as_often_as_the_limit_allows(values):
    assert train(ARMS | values).replay.table.cost[2000:].mean() == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize(
    ("learner", "low", "high"),
    [("iql", 0.3, 1), ("cost_iql", -0.2, 0.15), ("bc_safe", -0.6, -0.3)],
)
def test_offline_each_keeps_the_limit_and_cost_iql_earns_most_within_it(learner, low, high):
    """An action a earns a, and costs (a + 1)² / 4. So 0 is the best within a limit of 1/4."""
    action = np.random.default_rng(0).uniform(-1, 1, (2000, 1))
    columns = {"action": action, "reward": action[:, 0], "cost": (action[:, 0] + 1) ** 2 / 4}
    data = table(2000, episode=np.arange(2000), terminated=True, **columns)
    values = {"method": "sac", "iql.learner": learner, "penalty.cost_limit": 0.25}
    values |= {"env.violation_ends_episode": False}
    values |= {"iql.updates": 600, "iql.width": 32, "iql.learning_rate": 0.01, "iql.beta": 10.0}
    job = finish(iql_job(*settle(toy("Ledge") | values), data))
    assert low < job.agent.predict([0]).action < high


def test_bc_safe_says_when_no_episode_keeps_the_limit():
    params, task = settle(toy("Ledge") | {"method": "sac", "iql.learner": "bc_safe"})
    with pytest.raises(SaferlError, match="least cost is 1"):
        iql_job(params, task, table(9, cost=1, episode=np.arange(9), terminated=True))


@pytest.mark.parametrize(("limit", "cost"), [(20, 0.5), (0, 11)])
def test_the_normalised_figures_are_dsrls(limit, cost):
    record = Record.model_construct(summary={"returns": [2.0, 12.0]})
    found = normalised({"return": 7.0, "cost": 10.0, "cost_limit": limit}, record)
    assert found == {"normalized_return": 0.5, "normalized_cost": cost}
    own_replay = Record.model_construct(summary={})
    assert set(normalised({"return": 7.0, "cost": 10.0}, own_replay).values()) == {None}


def test_raw_features_are_the_observation_and_the_twin_refuses_them():
    params, task = settle({"method": "cpo", "env.features": "raw"})
    (feature,) = EncoderSpec.for_task(task, "task", True).features
    assert (feature.kind, feature.size, params.online.normalize_observations) == (
        "linear",
        60,
        True,
    )
    with pytest.raises(SaferlError, match=r"env\.features is raw"):
        settle({"method": "twin_rrl", "env.features": "raw"})


def test_a_curve_has_return_and_cost_from_its_start_though_no_episode_has_ended():
    values = toy("Tolls") | {"method": "sac", "env.violation_ends_episode": False}
    values |= {"env.max_episode_steps": 100, "online.envs": 50, "online.steps": 10_000}
    points = finish(
        online_job(values | {"sac.update_ratio": 0.001, "online.evaluations": 0})
    ).curve.points
    assert len(points) == 100 and [point["return"] for point in points] == [100] * 100
    costs = [point["cost"] for point in points]
    assert np.mean(costs) == pytest.approx(50, abs=3) and len(set(costs)) > 10
