"""Actuators that are weak, strong or late, the history of actions, and what the learner pays."""

import numpy as np
import onnxruntime
import pytest
import torch

from saferl_core.agent.storage import save_agent
from saferl_core.api import Decision, SaferlError, ShieldWrapper, load_agent, load_shield
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.deployment.onnx_export import export_onnx
from saferl_core.envs.actuators import ActuatedEnvs
from saferl_core.envs.factory import make_envs
from saferl_core.evaluation.statistics import summarise
from saferl_core.rollout.actors import shielded
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.refits import Refits
from tests.harness import assert_same_rows, finish, online_job, settle, table, toy
from tests.test_judging import TWIN
from tests.test_twin import QUICK, WALL, shield_from, steps_of, wander
from tests.toys import Cart

REMEMBERS = toy("Cart") | TWIN | {"env.history": 2, "online.evaluations": 0}


def played(values, actor, episodes, gain=1.0, delay=0):
    (params, task), rows = settle(values), []
    with ActuatedEnvs(make_envs(task, params.env, min(episodes, 20)), gain, delay) as envs:
        log = play(envs, actor, episodes, 0, Purpose.STRESS, watch=rows.append)
    steps = Transitions.concatenate(rows)
    return steps[steps.episode_order()], summarise(log, task)


@pytest.mark.parametrize(
    ("low", "high", "sent", "felt"),
    [
        (0, 9, [2, 4, 6, 8, 2], [1, 1, 1, 2, 3]),
        (270, 330, [310, 320, 290, 300, 300], [305, 305, 305, 310, 295]),  # about the middle
    ],
)
def test_actuators_delay_and_scale_each_episodes_own_actions_and_tell_nobody(low, high, sent, felt):
    values = toy("Echo") | {"env.kwargs": {"low": low, "high": high}, "env.max_episode_steps": 5}
    steps, figures = played(values, lambda v: Decision(np.take(sent, v.step)), 21, 0.5, 2)
    assert steps.next_obs[:, 0].tolist() == felt * 21 and steps.action[:, 0].tolist() == sent * 21
    assert figures["action_change"] == pytest.approx(np.abs(np.diff(sent)).mean() / (high - low))


def test_history_is_newest_first_and_never_crosses_an_episode_or_a_gap():
    _, task = settle(
        toy("Echo") | {"env.kwargs": {"low": 0, "high": 18}, "env.history": 2, "method": "sac"}
    )
    steps = table(5, episode=[0, 1, 0, 0, 1], step=[2, 0, 0, 1, 2], action=np.c_[[3, 4, 1, 2, 5]])
    wide = with_past(task, steps)
    assert wide.obs[:, 1:].tolist() == [[2, 1], [9, 9], [9, 9], [1, 9], [9, 9]]
    assert wide.next_obs[:, 1:].tolist() == [[3, 2], [4, 9], [1, 9], [2, 1], [5, 9]]


def test_the_learner_remembers_what_a_stored_replay_gives_and_stores_it_raw():
    job = finish(online_job(REMEMBERS | {"env.max_episode_steps": 6}))
    (stored,), kept = job.replay.by_episode(), job.replay.table
    assert stored.obs.shape == (40, 2)
    assert_same_rows(with_past(job.agent.task, stored), kept[kept.episode_order()])


def test_the_twin_of_a_late_plant_finds_the_delay():
    steps, (_, task) = (
        steps_of("LateCart", 600, episode_limit=20),
        settle(toy("LateCart") | WALL | {"env.history": 1}),
    )
    (twin := new_twin(task, steps, 4)).fit_model(with_past(task, steps), 5)
    np.testing.assert_allclose(twin.model.dynamics.affine()[0][1, 2:], [0, Cart.STEP], atol=1e-3)


@pytest.mark.slow
def test_only_a_tolerant_shield_brakes_a_cart_whose_actuators_are_weak_and_late():
    steps = steps_of("Cart", 1200, wander, envs=6, episode_limit=100, action_noise=0.3)
    values = toy("Cart") | WALL | QUICK | {"env.max_episode_steps": 60}

    def crashes(tolerance):
        shield = shield_from(values | tolerance, steps[~steps.violated])
        floored = shielded(lambda view: Decision(np.ones((len(view.obs), 1))), shield)
        return played(values, floored, 40, gain=0.7, delay=1)[1]["violation_rate"]

    assert crashes({}) > 0.5
    assert crashes({"env.history": 1, "critic.twin.delay": 1, "critic.twin.gain_error": 0.3}) == 0


def test_what_the_learner_pays_for_interventions_corrections_and_changes():
    costs = {"shield.intervention_cost": 0.25, "shield.correction_cost": 2.0}
    job = online_job(
        REMEMBERS
        | costs
        | {"online.reward_scale": 1.0}
        | {"online.action_change_cost": 4.0, "online.grace_steps": 4}
    )
    steps = table(3, 4, reward=1, step=[0, 1, 2], intervened=[False, True, False])
    steps.proposed[:, 0], steps.action[:, 0], steps.obs[:, 2] = [1, 1, 0], [1, 0.5, 0], [0, 1, 0.5]
    for expected in ([1, 0, 0], [1, 1 - 0.25 - 0.5 - 1, 0]):  # within the grace, and after it
        job.experience.add(np.arange(3), steps)
        assert job.experience.rewards(np.arange(3)).tolist() == expected
    assert job.replay.table.reward[:3].tolist() == [1, 1, 1]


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


@pytest.mark.slow
def test_python_onnx_and_the_wrapper_agree_on_history(tmp_path):
    save_agent(online_job(REMEMBERS).agent, path := tmp_path / "agent")
    agent, shield, rng = load_agent(path), load_shield(path), np.random.default_rng(0)
    obs, action, history = (
        np.float32(rng.uniform(-1, 1, (10_000, *s))) for s in ([2], [1], [2, 1])
    )
    for model, ours, inputs in (
        (agent, agent.predict(obs, history=history), {}),
        (shield, shield.filter(obs, action, history=history), {"action": action}),
    ):
        export_onnx(model, file := tmp_path / f"{type(model).__name__}.onnx")
        theirs = onnxruntime.InferenceSession(file).run(
            None, {"obs": obs, "history": history} | inputs
        )
        clear = np.abs(ours.risk - agent.shield.threshold) > 1e-5
        for mine, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(other[clear].astype(float), mine[clear], atol=1e-4)
    assert (shield.risk(obs, action, history[:, ::-1]) != ours.risk).mean() > 0.9

    wrapper = ShieldWrapper(Cart(), path)
    for _ in range(2):
        (now, _), sent = wrapper.reset(seed=0), [[0.0], [0.0]]
        for wanted in action[:4]:
            expected = shield.risk(now, wanted, history=sent[:2])
            now, *_, info = wrapper.step(wanted)
            assert info["risk"] == expected
            sent.insert(0, info["executed_action"])

    with pytest.raises(SaferlError, match=r"env.history 2. Pass history=.*each is \[0.0\]"):
        agent.predict(obs)
    with pytest.raises(SaferlError, match=r"history has the shape \(2, 10000, 1\)"):
        shield.filter(obs, action, history.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TWIN | {"critic.twin.delay": 2, "env.history": 1}, "Raise env.history to 2"),
        (TWIN | {"online.action_change_cost": 1.0}, "Set env.history to 1"),
        ({"method": "dea_rrl", "env.history": 1}, "learns from crashes has no env.history"),
        ({"method": "sac", "online.imagined_share": 0.5}, "needs SAC, and the twin"),
        ({"method": "sac", "shield.correction_cost": 1.0}, "no effect without a shield"),
        (toy("DiscreteLedge") | {"method": "sac", "env.history": 1}, "needs Box actions"),
    ],
)
def test_keys_that_cannot_work_are_refused(values, message):
    with pytest.raises(SaferlError, match=message):
        settle(toy("Cart") | values)
