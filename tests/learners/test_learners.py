"""Known answers for the task learners and the training loop."""

import math

import numpy as np
import pytest
import torch

from saferl_core.agent.storage import save_agent
from saferl_core.api import SaferlError, load_agent
from saferl_core.datasets.replay import Replay
from saferl_core.learners.awr.learner import advantage_weights
from saferl_core.learners.awr.settings import AwrSettings
from saferl_core.runtime.checkpoints import Checkpoints
from tests.budgets import FOREVER, LOOP, ORIGIN, PPO, SAC, TINY
from tests.harness import (
    finish,
    iql_job,
    online_job,
    sample,
    settle,
    table,
    toy,
    train,
)
from tests.toys import Bandit

AWR = LOOP | {
    "method": "awr",
    "online.warmup": 0,
    "awr.width": 32,
    "awr.round_steps": 50,
    "awr.value_updates": 40,
    "awr.actor_updates": 5,
    "awr.value_learning_rate": 0.003,
}


@pytest.mark.parametrize(
    "extra", [{"sac.n_step": 1}, {"sac.n_step": 3}, {"sac.critic": "iqn"}], ids=str
)
def test_q_bootstraps_through_a_time_out(extra):
    job = train(FOREVER | SAC | extra | {"sac.policy": "deterministic", "sac.polyak": 0.5})
    assert job.learner.fit.critic(ORIGIN, ORIGIN).item() == pytest.approx(10, abs=0.3)


def test_awr_bootstraps_through_a_time_out():
    job = train(FOREVER | AWR)
    assert job.learner.value.of(ORIGIN).item() / (1 - 0.9) == pytest.approx(10, abs=0.3)


def test_iql_bootstraps_through_a_time_out():
    params, task = settle(
        FOREVER
        | {
            "iql.updates": 400,
            "iql.discount": 0.9,
            "iql.width": 32,
            "iql.polyak": 0.5,
            "iql.learning_rate": 0.01,
            "sample.steps": 200,
        }
    )
    job = finish(iql_job(params, task, sample(params, task)))
    assert job.learner.fit.critic(ORIGIN, ORIGIN).item() == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("name", ["Ledge", "DiscreteLedge"])
def test_iql_finds_the_best_action_in_random_data(name):
    params, task = settle(
        toy(name)
        | {
            "iql.updates": 400,
            "iql.width": 32,
            "iql.beta": 10.0,
            "iql.learning_rate": 0.005,
            "sample.steps": 1000,
        }
    )
    action = finish(iql_job(params, task, sample(params, task))).agent.predict(np.zeros(1)).action
    assert action == pytest.approx(2 if task.actions.choices else 0.8, abs=0.1)


def test_the_learner_sees_the_penalty_and_the_logs_do_not():
    values = toy("OddSeedsFail") | SAC | {"method": "reward_penalty", "penalty.multiplier": 100.0}
    job = train(values | {"online.steps": 40, "env.max_episode_steps": 2})
    violated = job.replay.table.violated
    assert violated.any()
    np.testing.assert_array_equal(job.experience.rewards(np.arange(40)), -100 * violated)
    assert not job.replay.table.reward.any() and not job.collector.log.table()["return"].any()


def test_discrete_sac_converges_to_the_softmax_of_the_rewards():
    job = train(
        toy("Bandit")
        | SAC
        | {"sac.temperature": 0.5, "sac.learn_temperature": False, "sac.actor_learning_rate": 0.01}
    )
    expected = (torch.tensor(Bandit.REWARDS) / 0.5).softmax(0)
    torch.testing.assert_close(
        job.agent.task_policy.policy(ORIGIN).softmax(1)[0], expected, atol=0.01, rtol=0
    )


def test_the_temperature_starts_where_told_and_learns_on_after_a_reload(tmp_path):
    values = toy("Ledge") | SAC | {"sac.temperature": 0.2}
    job, reloaded = online_job(values), online_job(values)
    while not job.learner.updates:
        job.advance()
    first = job.learner.log_temperature.item()
    assert math.exp(first) == pytest.approx(0.2, abs=0.001) and first != pytest.approx(
        math.log(0.2), abs=1e-5
    )
    Checkpoints(tmp_path).save(job)
    Checkpoints(tmp_path).restore(reloaded)
    assert reloaded.learner.log_temperature.item() == first
    assert finish(reloaded).learner.log_temperature.item() < first - 0.05  # entropy is over target


def test_awr_weights_ignore_the_scale_of_advantages():
    advantages = torch.cat([torch.randn(99), torch.tensor([50.0])])
    weights = advantage_weights(advantages, AwrSettings())
    torch.testing.assert_close(advantage_weights(1000 * advantages, AwrSettings()), weights)
    assert weights.max() == 20


@pytest.mark.parametrize("learner", [SAC | {"sac.burst": 7}, AWR, PPO], ids=["sac", "awr", "ppo"])
def test_the_budget_does_not_depend_on_the_number_of_environments(learner):
    def counts(envs):
        values = {
            "online.envs": envs,
            "online.steps": 200,
            "online.evaluations": 3,
            "online.snapshots": 5,
        }
        job = train(FOREVER | learner | values)
        evaluations = sum("validation_return" in point for point in job.curve.points)
        return (
            job.done,
            len(job.replay),
            job.learner.updates,
            evaluations,
            sorted(job.milestones.kept),
        )

    assert counts(1) == counts(3) == counts(7)
    assert counts(7)[:4] == (200, 200, 70 if learner["method"] == "sac" else 4, 3)


def test_best_is_the_safe_checkpoint_and_not_the_richer_one(tmp_path):
    job = online_job(toy("Ledge") | SAC)
    bias = job.agent.task_policy.policy.net.last.bias.data
    for mark, (violation_rate, mean_return) in enumerate([(0.0, 1.0), (0.0, 5.0), (0.1, 100.0)]):
        bias.fill_(mark)
        job.milestones.consider(violation_rate, mean_return)
    job.milestones.save(tmp_path)
    assert (load_agent(tmp_path / "best.safetensors").task_policy.policy.net.last.bias == 1).all()


def test_replay_windows_stay_within_an_episode_as_the_ring_wraps():
    _, task = settle(toy("Toy"))
    replay, rng = Replay(task, 23, 3, np.random.default_rng(0)), np.random.default_rng(1)
    episode, step = np.arange(3), np.zeros(3, int)
    for _ in range(60):
        envs = np.flatnonzero(rng.random(3) < 0.8)
        ended = rng.random(len(envs)) < 0.2
        replay.add(envs, table(len(envs), episode=episode[envs], step=step[envs], truncated=ended))
        step[envs] = np.where(ended, 0, step[envs] + 1)
        episode[envs] += 3 * ended
        stored = replay.table[: len(replay)]
        held = set(zip(stored.episode, stored.step, strict=True))
        for row, (window, valid) in enumerate(
            zip(*replay.windows(np.arange(len(replay)), 4), strict=True)
        ):
            assert (stored.episode[window] == stored.episode[row]).all()
            assert list(valid) == [
                (stored.episode[row], stored.step[row] + k) in held for k in range(4)
            ]
            assert stored.step[window[-1]] == stored.step[row] + valid.sum() - 1


def test_normalised_rewards_ignore_the_tasks_scale_and_evaluation_leaves_moments_alone():
    values = {"online.normalize_rewards": True, "online.evaluations": 2, "online.steps": 200}
    job = train(toy("Ledge") | SAC | values)
    assert job.experience.rewards(np.arange(200)).std(correction=0).item() == pytest.approx(
        1, abs=1e-3
    )
    assert job.agent.task_policy.encoder.moments.count == 200


def test_a_warm_start_takes_the_weights_and_refuses_other_tasks_and_shapes(tmp_path):
    trained = train(toy("Ledge") | SAC | {"online.steps": 100})
    save_agent(trained.agent, path := tmp_path / "agent.safetensors")
    warm = SAC | {"online.warm_start": str(path), "seed": 1}
    torch.testing.assert_close(
        online_job(toy("Ledge") | warm).agent.state_dict(), trained.agent.state_dict()
    )
    early = online_job(toy("Ledge") | warm | {"online.warmup": 8})
    while early.done < 60:
        early.advance()
    assert early.learner.updates > 10
    torch.testing.assert_close(
        early.agent.task_policy.policy.state_dict(), trained.agent.task_policy.policy.state_dict()
    )
    with pytest.raises(
        SaferlError, match=r"belongs to tests.toys:Ledge.*task is tests.toys:Forever"
    ):
        online_job(toy("Forever") | warm)
    with pytest.raises(SaferlError, match=r"width=32.*width=64"):
        online_job(toy("Ledge") | warm | {"sac.width": 64})


@pytest.mark.parametrize("method", ["awr", "ppo"])
def test_a_learner_that_would_ignore_an_actor_penalty_refuses_it(method):
    own = {
        "penalty.type": "squared_risk:SquaredRisk",
        "penalty.source": "docs/examples/squared_risk.py",
    }
    rounds = {"awr": "awr.round_steps", "ppo": "online.ppo.round_steps"}[method]
    with pytest.raises(SaferlError, match="on_actor would do nothing"):
        online_job(toy("Ledge") | TINY | own | {"method": method, rounds: 20})
