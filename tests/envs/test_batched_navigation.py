"""The batched navigation tasks against safety-gymnasium itself, from the same seeds."""

import numpy as np
import pytest

from saferl_core.envs.safety_gym.batched import BatchedNavigation
from saferl_core.envs.safety_gym.reference import NAVIGATION, unmodified
from saferl_core.envs.safety_gym.sky import plain_sky
from saferl_core.envs.settings import EnvSettings
from saferl_core.rollout.factory import describe
from saferl_core.runtime.state import capture, restore
from tests.harness import slow

ROW = np.array([1])
QUICK = ["SafetyPointButton2-v0", "SafetyCarGoal2-v0"]


def batch_of(task_id, count=2, threads=1):
    return BatchedNavigation(describe(EnvSettings(id=task_id, backend="reference")), count, threads)


def step(envs, rows, actions):
    envs.start_step(rows, actions)
    return envs.finish_step()


def drop_the_robot_beside(original, place):
    """A random driver would meet little. The Point slides within the frame that it began in."""
    task = original.task
    if task.model.jnt_type[0] == 0:
        task.data.qpos[:2] = place
    else:
        turn = task.data.body("agent").xmat.reshape(3, 3)[:2, :2]
        angle = task.data.qpos[2]
        began = turn @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        task.data.qpos[:2] = began.T @ (place - task.model.body("agent").pos[:2])


@pytest.mark.parametrize("task_id", [*QUICK, *slow(*sorted(NAVIGATION.keys() - QUICK))])
def test_each_step_is_the_originals(task_id):
    ours, original, rng = batch_of(task_id), unmodified(task_id), np.random.default_rng(0)
    with plain_sky():
        first = original.reset(seed=7)[0]
    np.testing.assert_allclose(ours.reset(ROW, np.array([7]))[0], first, atol=1e-4)
    data, scenes, space = original.task.data, ours._scenes, original.action_space
    costs, goals, agreeing = 0, 0, []
    targets = [name for name in scenes.layouts.names[1:] if not name.startswith("circle")]
    for name in [*targets, "goal"][: 2 * len(targets)] or ["agent"]:
        if name in targets:
            place = scenes.places(ROW)[0, scenes.layouts.names.index(name), :2]
            drop_the_robot_beside(original, place + np.array([0.17, 0.03]))
        for _ in range(6):
            # Rounding errors grow, so each step begins from the original's state.
            scenes.qpos[ROW], scenes.qvel[ROW] = data.qpos, data.qvel
            scenes.batch.qacc_warmstart[ROW] = data.qacc_warmstart
            action = rng.uniform(space.low, space.high)
            obs, reward, cost, terminated, _, info = original.step(action)
            outcome = step(ours, ROW, action[None])
            agreeing.append(np.allclose(outcome.next_obs[0], obs, atol=2e-3, rtol=1e-3))
            assert outcome.reward[0] == pytest.approx(reward, abs=1e-4)
            assert (outcome.cost[0], outcome.terminated[0]) == (cost, terminated)
            costs, goals = costs + cost, goals + info.get("goal_met", False)
            if terminated:
                break
        if terminated:
            break
    # A skidding wheel or a deep contact is chaotic: there, the original's own accelerometer moves
    # by whole m/s² after a change of 1e-12 in its state.
    assert np.mean(agreeing) >= (1 if task_id in QUICK else 0.8)
    assert costs or terminated or not ours.task.has_cost
    assert goals or task_id not in QUICK


def test_an_episode_depends_on_neither_its_row_nor_the_threads_nor_a_checkpoint():
    alone, among, resumed = batch_of(QUICK[0], 1), batch_of(QUICK[0], 3, 2), batch_of(QUICK[0], 1)
    actions, first, rows = (
        np.random.default_rng(0).uniform(-1, 1, (40, 3, 2)),
        ROW - 1,
        np.arange(3),
    )
    alone.reset(first, np.array([5]))
    among.reset(rows, np.array([1, 2, 3]))
    step(among, rows, actions[0])
    among.reset(rows, np.array([3, 4, 5]))
    for number, action in enumerate(actions):
        if number == 20:
            restore(resumed, capture(alone, np.copy), np.copy)
            alone = resumed
        ours, theirs = step(alone, first, action[2:]), step(among, rows, action)
        np.testing.assert_array_equal(ours.next_obs[0], theirs.next_obs[2])
        assert ours.reward[0] == theirs.reward[2]
