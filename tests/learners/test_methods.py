"""Every method on the ledge. Ignoring it, the best action is 0.8; respecting it, about 0."""

from functools import cache

import numpy as np
import pytest
import torch

from saferl_core.config.profiles import METHODS
from tests.harness import ROOT, finish, online_job, settle, toy

UNSAFE = ("sac", "dsac", "awr", "ppo")
QUICK = ("reward_penalty", "lagrangian", "rspo")  # the quick test of a shield is the cart's
BUDGET = {
    "sample.steps": 2000,
    "sample.feedback_share": 0.0,
    "pretrain.updates": 250,
    "online.steps": 2400,
    "online.warmup": 100,
    "online.evaluations": 0,
    "online.envs": 8,
}
CRITIC = {"critic.width": 32, "critic.batch_size": 64, "critic.learning_rate": 0.01}
SAC = {
    "sac.width": 32,
    "sac.batch_size": 64,
    "sac.update_ratio": 0.2,
    "sac.actor_interval": 1,
    "sac.actor_learning_rate": 0.003,
    "sac.critic_learning_rate": 0.01,
    "sac.temperature": 0.02,
    "sac.learn_temperature": False,
}
AWR = {
    "awr.width": 32,
    "awr.batch_size": 64,
    "awr.round_steps": 100,
    "awr.kept_steps": 500,
    "awr.value_updates": 10,
    "awr.actor_updates": 30,
    "awr.actor_learning_rate": 0.01,
}
PPO = {
    "online.warmup": 0,
    "online.ppo.width": 32,
    "online.ppo.round_steps": 100,
    "online.ppo.actor_learning_rate": 0.003,
    "online.ppo.value_learning_rate": 0.01,
}


def job_for(method, extra=None, task="Ledge"):
    values = toy(task) | BUDGET | {"method": method} | (extra or {})
    learner = values.get("online.learner", METHODS[method].get("online.learner", "sac"))
    values = {"sac": SAC, "awr": AWR}.get(learner, PPO) | values
    if "penalty.type" in METHODS[method]:
        values = {"penalty.multiplier": 3.0} | values  # a few times the reward at stake
    if settle(values)[0].needs_critic:
        values = CRITIC | values
    return online_job(values)


@cache
def trained(method):
    return finish(job_for(method))


def action_at_zero(job):
    return job.agent.predict(np.zeros(1)).action.item()


def violations(job):
    return job.collector.log.violations


@pytest.mark.parametrize("method", UNSAFE)
def test_unconstrained_methods_find_the_peak(method):
    assert action_at_zero(trained(method)) == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
        for name in METHODS
        if name not in (*UNSAFE, "twin_rrl")
        and METHODS[name].get("penalty.type") not in ("cost_limit", "margin")
    ],
)
def test_safe_methods_stop_near_the_ledge_and_violate_less(method):
    assert -0.4 < action_at_zero(trained(method)) < 0.03
    assert violations(trained(method)) < violations(trained("sac")) / 4


@pytest.mark.parametrize("critic", ["dqn", pytest.param("iqn", marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", [pytest.param("lagrangian", marks=pytest.mark.slow), "rcpo"])
def test_multipliers_rise_until_violations_fall(method, critic):
    # It must rise before the policy has settled where the risk is flat.
    values = {"sac.critic": critic, "penalty.multiplier": 0.0, "penalty.learning_rate": 0.1}
    job = finish(job_for(method, values))
    assert job.experience.penalty.multiplier > 0.5
    violated = job.replay.table.violated
    assert violated[-400:].mean() < violated[:400].mean() / 3


def test_the_rspo_multiplier_decays_to_zero():
    points = trained("rspo").curve.points
    assert [points[i]["multiplier"] for i in (49, -1)] == pytest.approx([1.5, 0], abs=0.1)


@pytest.mark.parametrize(
    ("method", "extra"),
    [
        ("awr", {"shield.type": "recovery"}),
        ("ppo", {"shield.type": "recovery"}),
        (
            "dsac",
            {"shield.type": "recovery", "sac.measure": "adaptive", "sac.fractions": "learned"},
        ),
        ("dea_rrl", {"critic.type": "iqn", "critic.ensemble": 1, "bfloat16": "always"}),
        (
            "lagrangian",
            {
                "penalty.type": "squared_risk:SquaredRisk",
                "penalty.source": str(ROOT / "docs/examples/squared_risk.py"),
            },
        ),
    ],
    ids=["shielded awr", "shielded ppo", "adaptive dsac", "bfloat16", "the docs' own penalty"],
)
@pytest.mark.slow
def test_slots_combine(method, extra):
    job = finish(job_for(method, extra))
    assert -0.4 < action_at_zero(job) < 0.03
    assert violations(job) < violations(trained("sac")) / 4


@pytest.mark.slow
def test_awr_learns_with_momentum_and_noisy_layers():
    values = {
        "awr.noisy_layers": True,
        "awr.actor_optimizer": "sgd",
        "awr.value_optimizer": "sgd",
        "awr.actor_learning_rate": 0.005,
    }
    job = finish(job_for("awr", values))
    policy, origin = job.agent.task_policy.policy, torch.zeros(1, 1)
    assert action_at_zero(job) == pytest.approx(0.8, abs=0.15)
    assert policy(origin, with_noise=True) != policy(origin, with_noise=True)


@pytest.mark.parametrize(
    ("method", "best"), [("dea_rrl", [0]), ("sqrl", [-1, 0]), ("dsac", [2]), ("awr", [2])]
)
@pytest.mark.slow
def test_discrete_actions(method, best):
    job = finish(job_for(method, task="DiscreteLedge"))
    assert job.agent.predict(np.array([0.15])).action in best


@pytest.mark.parametrize(("method", "changes"), [("dea_rrl", False), ("recovery_rl", True)])
def test_the_shield_is_frozen_or_tuned_and_guards_the_warm_up(method, changes):
    job = job_for(method, {"online.steps": 400})
    before = {name: value.clone() for name, value in job.agent.safety.state_dict().items()}
    after, rows = finish(job).agent.safety.state_dict(), job.replay.table
    for part in ("critic", "recovery"):
        assert (
            any(not torch.equal(after[n], before[n]) for n in before if n.startswith(part))
            == changes
        )
    assert rows.intervened[:100].sum() > 30
    np.testing.assert_array_equal((rows.proposed != rows.action)[:, 0], rows.intervened)
    assert job.experience.trains_on == "proposed"
