"""The learner that follows the twin's gradient."""

import numpy as np
import pytest
import torch

from saferl_core.api import SaferlError
from saferl_core.runtime.checkpoints import Checkpoints
from tests.harness import finish, online_job, settle, toy
from tests.twins import REMEMBERS

APG = REMEMBERS | {"online.learner": "apg", "env.max_episode_steps": 20, "online.envs": 1}
APG |= {"apg.width": 16, "online.warmup": 0, "critic.twin.refits": []}
APG |= {"critic.twin.settles_at": 0, "online.risk_cost": 0.0}


def test_it_learns_in_the_twin_with_steps_that_count_nowhere_and_resumes_exactly(tmp_path):
    values = APG | {"online.steps": 120, "apg.update_ratio": 0.25, "apg.learning_rate": 0.01}
    values |= {"critic.twin.dynamics_updates": 30}
    whole, broken = finish(online_job(values)), online_job(values)
    assert whole.done == len(whole.replay) == 120 and whole.learner.updates == 30
    at_rest = torch.zeros(1, whole.agent.layout.size)
    assert (
        whole.agent.task_policy.act(at_rest).item() > 0.25
    )  # it is paid for speed, and began at 0

    while broken.done < 50 or broken.collector.running.any():
        broken.advance()
    Checkpoints(tmp_path).save(broken)
    Checkpoints(tmp_path).restore(resumed := online_job(values))
    torch.testing.assert_close(
        finish(resumed).agent.state_dict(), whole.agent.state_dict(), rtol=0, atol=0
    )


def test_the_cost_of_risk_grows_only_while_the_shield_would_overrule_the_agent():
    job = online_job(APG | {"critic.twin.dynamics_updates": 30})

    def multiplier_after_updates(threshold):
        job.agent.shield.threshold = threshold
        for _ in range(5):
            job.learner.update(0.0)
        return job.learner.risk_multiplier

    assert multiplier_after_updates(threshold=1.0) == 1
    raised = multiplier_after_updates(threshold=0.0)
    assert 1 <= multiplier_after_updates(threshold=1.0) < raised


def test_a_reward_that_no_episode_shows_of_the_next_is_not_followed(capsys):
    values = {"critic.twin.dynamics_updates": 400, "apg.update_ratio": 0.25}
    job = online_job(APG | toy("Lottery") | values)
    assert "State the reward in env.reward" in capsys.readouterr().err
    before = job.agent.task_policy.policy.net.last.weight.clone()
    assert finish(job).agent.task_policy.policy.net.last.weight.equal(before)


def test_an_imagined_path_ends_where_the_task_does():
    job = online_job(APG | toy("CartWithAFinish") | {"critic.twin.dynamics_updates": 300})
    steps, model = job.refitter.real_steps(), job.refitter.twin.model
    before, after = model.tensor(steps.obs), model.tensor(steps.next_obs)[:, model.task.layout.obs]
    _, ending = job.learner.reward_model(before, model.actions_of(steps), after)
    assert ending[steps.terminated].mean() > 0.25 > 0.1 > ending[~steps.terminated].mean()


def test_a_new_normalisation_leaves_the_policy_as_it_was():
    task_policy, inputs = (
        (job := online_job(APG)).agent.task_policy,
        torch.randn(50, job.agent.layout.size),
    )
    task_policy.renormalise(inputs)
    task_policy.policy.net.first.weight.data.normal_()
    before, mean = task_policy.act(inputs), task_policy.encoder.moments.mean.clone()
    task_policy.renormalise(3 * inputs + 2)
    assert (task_policy.encoder.moments.mean - mean).min() > 0.5 and before.std() > 0.05
    np.testing.assert_allclose(task_policy.act(inputs).detach(), before.detach(), atol=1e-4)


def test_a_machine_gets_it_unless_a_penalty_needs_sac():
    machine = REMEMBERS | {"env.controller": "tests.toys:park"} | toy("GuardedCart")
    assert settle(machine)[0].online.learner == "apg"
    assert settle(machine | {"penalty.type": "reward"})[0].online.learner == "sac"
    with pytest.raises(SaferlError, match="no penalty"):
        settle(machine | {"penalty.type": "reward", "online.learner": "apg"})
