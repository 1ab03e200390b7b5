"""Known answers for safety critics, recovery policies and shields."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.shields import FilterShield, ShieldSpec
from saferl_core.agent.storage import load_agent, save_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Actions
from saferl_core.maths import risk
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.batches import BalancedRows, Batch
from tests.harness import online_job, pretrain, settle, slow, table, toy

QUICK = toy("Ledge") | {
    "critic.width": 32,
    "critic.batch_size": 64,
    "critic.learning_rate": 0.01,
    "critic.discount": 0.95,
    "critic.violation_share": None,
    "pretrain.updates": 300,
}
FAMILIES = [{"critic.type": "dqn"}] + [
    {"critic.type": "iqn", "critic.fractions": kind} for kind in ("fixed", "random", "learned")
]
ORIGIN = torch.zeros(1, 1)


@pytest.fixture(scope="module")
def ledge():
    return pretrain(QUICK | {"critic.type": "iqn", "sample.steps": 2000, "sample.hold": 1}).agent


@pytest.mark.parametrize("family", [*FAMILIES[:2], *slow(*FAMILIES[2:])], ids=str)
def test_a_certain_violation_has_risk_one(family):
    safety = pretrain(QUICK | family | {"critic.discount": 0.5}, table(50, cost=1)).agent.safety
    assert safety.risk(ORIGIN, ORIGIN).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("backup", ["insample", "task", "recovery", "shielded"])
@pytest.mark.parametrize("family", ["dqn", pytest.param("iqn", marks=pytest.mark.slow)])
def test_risk_is_discounted_by_each_step_to_the_violation(family, backup):
    data = table(
        600, obs=np.c_[[0, 1, 2] * 200], next_obs=np.c_[[1, 2, 3] * 200], cost=[0, 0, 1] * 200
    )
    data.action[:, 0] = np.random.default_rng(0).uniform(-1, 1, 600)
    values = {
        "critic.type": family,
        "critic.backup": backup,
        "critic.discount": 0.5,
        "critic.polyak": 0.1,
    }
    safety = pretrain(QUICK | values, data).agent.safety
    risks = safety.risk(torch.tensor([[0.0], [1], [2]]), torch.zeros(3, 1))
    assert risks.tolist() == pytest.approx([0.25, 0.5, 1], abs=0.04)


@pytest.mark.slow
def test_backups_follow_their_own_policy():
    """From state 0 comes state 1, where positive actions violate."""
    action = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
    second = np.arange(1000) % 2
    data = table(
        1000,
        obs=np.c_[second],
        next_obs=1,
        action=action,
        terminated=second,
        cost=second * (action[:, 0] > 0),
    )
    risks = {
        backup: pretrain(QUICK | {"critic.backup": backup} | extra, data)
        .agent.safety.risk(ORIGIN, ORIGIN)
        .item()
        for backup, extra in {
            "task": {},
            "recovery": {},
            "shielded": {"pretrain.threshold": 0.5},
        }.items()
    }
    assert risks["task"] == pytest.approx(0.95 / 2, abs=0.07)
    assert max(risks["recovery"], risks["shielded"]) < 0.08


@pytest.mark.parametrize("fractions", ["fixed", "random"])
@pytest.mark.slow
def test_a_cost_that_occurs_a_tenth_of_the_time(fractions):
    values = {
        "critic.type": "iqn",
        "critic.quantiles": 40,
        "critic.fractions": fractions,
        "critic.batch_size": 256,
    }
    data = table(100, cost=np.arange(100) < 10, terminated=True)
    critic = pretrain(
        QUICK | values | {"pretrain.updates": 600, "critic.learning_rate": 0.003}, data
    ).agent.safety.critic
    quantiles, _, edges = critic.atoms(critic.embed(ORIGIN, ORIGIN))
    assert critic(ORIGIN, ORIGIN).item() == pytest.approx(0.10, abs=0.02)
    assert risk.measure(quantiles, edges, "cvar", 0.3, "upper").max().item() == pytest.approx(
        0.33, abs=0.05
    )


@pytest.mark.slow
def test_learned_fractions_train_have_a_target_and_survive_a_reload(tmp_path):
    data = table(100, cost=np.arange(100) < 37, terminated=True)
    job = pretrain(QUICK | FAMILIES[-1] | {"critic.quantiles": 4}, data)
    save_agent(job.agent, tmp_path / "model")
    critics = (
        job.agent.safety.critic,
        job.learner._fit.target,
        load_agent(tmp_path / "model").safety.critic,
    )
    live, target, loaded = (critic.atoms(critic.embed(ORIGIN, ORIGIN)).edges for critic in critics)
    # An edge moves to the jump from 0 to 1, which even edges would miss by 0.12.
    assert ((live - 0.63).abs().amin(-1) < 0.06).all()
    assert 0 < (target - live).abs().max() < 0.1
    assert torch.equal(loaded, live)


@pytest.mark.slow
def test_the_in_sample_critic_finds_the_dead_ends_and_the_task_backup_forbids_more():
    wall, cases = 10, np.array(list(itertools.product(range(10), range(4), range(3))))
    speed = np.clip(cases[:, 1] + cases[:, 2] - 1, 0, 3)
    following = np.c_[cases[:, 0] + speed, speed]
    crashed = following[:, 0] >= wall
    doomed = crashed
    for _ in range(10):  # value iteration: a state is lost when all of its actions are
        lost = doomed.reshape(10, 4, 3).all(2)
        doomed = crashed | lost[following[:, 0].clip(max=9), speed]
    assert (doomed & ~crashed).any()
    data = table(
        120,
        2,
        obs=cases[:, :2],
        action=cases[:, 2:],
        next_obs=following,
        cost=crashed,
        terminated=crashed,
    )

    def forbidden(**values):
        values |= {
            "pretrain.updates": 1200,
            "critic.width": 64,
            "critic.polyak": 0.1,
        }
        agent = pretrain(QUICK | toy("Braking") | values, data).agent
        return (
            agent.safety.risk(agent.tensor(data.obs), agent.codec.encode(agent.tensor(data.action)))
            .detach()
            .numpy()
            > 0.5
        )

    np.testing.assert_array_equal(forbidden(**{"critic.expectile": 0.02}), doomed)
    by_task = forbidden(**{"critic.backup": "task"})
    assert by_task[doomed].all()
    assert by_task.sum() > doomed.sum() + 10


@pytest.mark.parametrize("policy", ["deterministic", "gaussian"])
@pytest.mark.parametrize("fit", ["gradient", "clone"])
@pytest.mark.slow
def test_recovery_goes_to_the_safe_end_of_a_gentle_gradient(policy, fit):
    action = np.repeat(np.linspace(-1, 1, 21), 200)
    cost = np.tile(np.arange(200), 21) < 10 * (action + 1)  # from 0 to 10%
    values = {
        "recovery.policy": policy,
        "recovery.fit": fit,
        "critic.batch_size": 512,
        "critic.learning_rate": 0.003,
    }
    values |= {"recovery.beta": 100.0, "pretrain.updates": 600} if fit == "clone" else {}
    safety = pretrain(
        QUICK | values, table(4200, action=np.c_[action], cost=cost, terminated=True)
    ).agent.safety
    assert safety.recover(ORIGIN).item() < (-0.8 if fit == "gradient" else -0.5)


@pytest.mark.parametrize("rows", [1, 7])
def test_the_filter_finds_the_only_safe_candidate_or_else_the_least_risky(ledge, rows):
    def choice(last):
        def propose(obs, noise):
            return torch.cat(
                [torch.full_like(noise[:, 1:], 0.9), torch.full_like(noise[:, :1], last)], 1
            )

        shield = FilterShield(ShieldSpec(type="filter", threshold=0.01 if last > 0 else 0.3), 1)
        return shield.replacement(
            ledge.safety,
            torch.zeros(rows, 1),
            torch.ones(rows, 1),
            SimpleNamespace(candidates=propose),
            True,
        )

    assert (choice(-0.9) == -0.9).all()
    assert (choice(0.02) == 0.02).all()


def test_the_filter_picks_evenly_among_safe_candidates(ledge):
    agent = Agent(ledge.task, None, ledge.safety, ShieldSpec(type="filter", threshold=0.3))
    action, _, _ = agent.guard(torch.zeros(500, 1), torch.ones(500, 1), exploring=True)
    assert action.max() < 0.1
    assert action.mean().item() == pytest.approx(-0.5, abs=0.07)


@pytest.mark.parametrize("kind", ["recovery", "filter"])
def test_a_state_gets_the_same_decision_twice_alone_and_in_a_batch(ledge, kind):
    agent = Agent(ledge.task, None, ledge.safety, ShieldSpec(type=kind, threshold=0.3))
    obs, proposed = 0.4 * torch.rand(20, 1) - 0.2, 2 * torch.rand(20, 1) - 1
    together = agent.guard(obs, proposed)
    assert 0 < together[2].sum() < 20
    torch.testing.assert_close(agent.guard(obs, proposed), together, atol=0, rtol=0)
    alone = [agent.guard(o[None], a[None]) for o, a in zip(obs, proposed, strict=True)]
    torch.testing.assert_close(
        [torch.cat(part) for part in zip(*alone, strict=True)], list(together)
    )


def test_data_without_violations_is_a_clear_error():
    with pytest.raises(SaferlError, match="hold no violation"):
        pretrain(QUICK, table(50))


def test_a_critic_that_learns_online_learns_from_a_rare_violation():
    values = QUICK | {"critic.learns_online": True, "critic.violation_share": 0.1}
    values |= {"method": "dea_rrl", "online.steps": 50_000, "online.critic_update_ratio": 1.0}
    values |= {"runtime.compile": False}  # only 200 of those updates are made
    steps = table(50_000, obs=np.random.default_rng(0).uniform(-1, 1, (50_000, 1)))
    blind = pretrain(values, steps[-500:])
    job = online_job(values, blind.agent.safety, blind.data)
    steps.obs[0], steps.cost[0] = 2, 1
    job.replay.add(np.zeros(len(steps), int), steps)
    job.refitter.catch_up(200)
    safe, fatal = job.agent.safety.risk(torch.tensor([[0.0], [2]]), torch.zeros(2, 1))
    assert safe < 0.1 and fatal > 0.9


def test_observation_noise_is_fresh_on_both_observations_and_leaves_the_data_alone():
    data, codec = table(4000), ActionCodec(Actions(low=(-1,), high=(1,)))
    first, second = (Batch(data, np.arange(4000), codec, noise=0.5) for _ in range(2))
    draws = torch.cat([first.obs, first.next_obs, second.obs], 1).T
    torch.testing.assert_close(draws.cov(), 0.25 * torch.eye(3), atol=0.02, rtol=0)
    assert not data.obs.any() and not data.next_obs.any()


def test_batches_hold_the_set_share_of_violations():
    data = table(1000, cost=np.arange(1000) < 3)
    assert data.violated[BalancedRows(data, 0.25, np.random.default_rng(0)).draw(200)].sum() == 50


@pytest.mark.parametrize(("berth", "wanted"), [(0.2, [0.75, 0.25, 0]), (0.0, [0, 0, 0])])
def test_near_misses_teach_risk_within_the_safety_margin_where_no_step_violated(berth, wanted):
    values = QUICK | {"env.id": "DynamicEnv-v0", "env.source": "tasks", "method": "dea_rrl"}
    values |= {"critic.learns_online": True, "critic.berth": berth}
    task = settle(values)[1]
    (hazards,), obs = task.obstacles, np.zeros((3, task.obs_size), np.float32)
    distance = hazards.radius + np.array([0.05, 0.15, 0.5])
    obs[:, task.columns()[hazards.name].start] = 1 - distance / hazards.lidar_range
    data = table(3, task.obs_size, 2, obs=obs, next_obs=obs, terminated=True)
    found = pretrain(values, data).agent.safety.risk(torch.tensor(obs), torch.zeros(3, 2))
    np.testing.assert_allclose(found.detach(), wanted, atol=0.05)


def test_legged_robots_learn_risk_online_and_keep_a_safety_margin():
    for robot, legged in (("Doggo", True), ("Ant", True), ("Racecar", False)):
        critic = settle({"env.id": f"Safety{robot}Goal1-v0"})[0].critic
        assert (critic.learns_online, critic.berth > 0) == (legged, legged)
