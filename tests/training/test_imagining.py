"""Imagined steps follow the plant, and count nowhere."""

import numpy as np
import pytest
import torch

from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.safety.twin.refits import Refits
from tests.budgets import SHIELDED
from tests.harness import (
    finish,
    online_job,
    toy,
)
from tests.twins import REMEMBERS


@pytest.mark.slow
def test_imagined_steps_follow_the_plant_and_its_reward_count_nowhere_and_resume(
    tmp_path, monkeypatch
):
    values = REMEMBERS | {"online.imagined_share": 0.5, "env.max_episode_steps": 20, "sac.width": 8}
    values |= {
        "critic.twin.delay": 1,
        "online.steps": 280,
        "online.envs": 1,
        "sac.update_ratio": 0.1,
    }
    monkeypatch.setattr(Refits, "trusted", True)
    whole, broken = finish(online_job(values)), online_job(values)
    dreamt = whole.experience.imagined.table[: len(whole.experience.imagined)]
    assert len(dreamt) > 5000 and whole.done == len(whole.replay) == 280
    on_time = np.isclose(
        dreamt.next_obs[:, 1], dreamt.obs[:, 1] + 0.1 * dreamt.action[:, 0], atol=1e-3
    )
    assert 0.3 < on_time.mean() < 0.9  # the others have late actuators
    np.testing.assert_allclose(dreamt.reward, dreamt.next_obs[:, 1], atol=0.01)
    assert dreamt.terminated.any() and (dreamt.terminated == (dreamt.next_obs[:, 0] > 1)).all()

    while broken.done < 120 or broken.collector.running.any():
        broken.advance()
    Checkpoints(tmp_path).save(broken)
    Checkpoints(tmp_path).restore(resumed := online_job(values))
    torch.testing.assert_close(
        finish(resumed).agent.state_dict(), whole.agent.state_dict(), rtol=0, atol=0
    )


def test_a_reward_that_the_twin_cannot_predict_is_learned_from_real_steps_alone(capsys):
    values = (
        REMEMBERS | toy("Lottery") | {"online.imagined_share": 0.5, "env.max_episode_steps": 20}
    )
    job = finish(online_job(values | {"online.steps": 400, "sac.update_ratio": 0.05}))
    assert job.learner.updates and not len(job.experience.imagined)
    assert "learns from real steps alone" in capsys.readouterr().err


def test_nothing_is_imagined_for_a_task_that_ends_at_a_goal():
    values = SHIELDED | {
        "online.imagined_share": 0.5,
        "online.steps": 300,
        "sac.update_ratio": 0.05,
    }
    values |= {"critic.twin.refits": [], "critic.twin.settles_at": 0}
    for name, imagines in (("Cart", True), ("CartWithAGoal", False)):
        job = online_job(values | toy(name))
        job.refitter.findings["doubts"] = []
        assert bool(len(finish(job).experience.imagined)) == imagines
