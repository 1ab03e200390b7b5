"""`fast` against safety-gymnasium. Its servo is chaotic, so steps are compared one at a time."""

import mujoco
import numpy as np
import pytest
from scipy.stats import ks_2samp

from saferl_core.api import SaferlError
from saferl_core.datasets.goals import goal_columns, reached_a_goal
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.point.simulator import PointEnvs
from saferl_core.envs.safety_gym import reference
from saferl_core.envs.settings import EnvSettings
from saferl_core.evaluation.statistics import summarise
from saferl_core.navigation.arenas import ARENAS
from saferl_core.rollout.actors import Decision
from saferl_core.rollout.factory import describe
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose
from tests.harness import slow

ROW = np.zeros(1, int)
GOALS = [name for name, arena in ARENAS.items() if not (arena.circle or arena.vases_cost)]


def fast(task_id, count=1):
    return PointEnvs(describe(EnvSettings(id=task_id)), ARENAS[task_id], count)


def places(task):
    seen = [thing for thing in task._obstacles if thing.is_lidar_observed]
    return np.concatenate([np.reshape(thing.pos, (-1, 3))[:, :2] for thing in seen])


def copy_into(ours, task):
    (x, y, _), facing = task.agent.pos, task.agent.mat[:, 0]
    ours.bodies[0] = x, y, np.arctan2(*facing[1::-1]), *task.agent.vel[:2], task.data.qvel[2]
    ours.places[0, :, :2] = places(task)
    for index in range(ours.arena.vases):
        pose = task.data.body(f"vase{index}").xmat
        ours.places[0, 1 + ours.arena.hazards + index, 2] = np.arctan2(pose[3], pose[0])


@pytest.mark.parametrize("task_id", ARENAS)
def test_both_backends_describe_the_same_task(task_id):
    ours, theirs = (describe(EnvSettings(id=task_id, backend=b)) for b in ("fast", "reference"))
    assert ours.model_copy(update={"backend": "reference"}) == theirs


@pytest.mark.parametrize(
    "task_id",
    [pytest.param(name, marks=[pytest.mark.slow] * ("Goal1" not in name)) for name in GOALS],
)
def test_each_step_matches(task_id):
    ours, theirs, rng = fast(task_id), reference.unmodified(task_id), np.random.default_rng(0)
    task, goal_lidar, errors, costs, goals = (
        theirs.task,
        ours.task.columns()["goal_lidar"],
        [],
        0,
        0,
    )
    obs, _ = theirs.reset(seed=0)
    for step in range(900):
        if theirs.done:
            obs, _ = theirs.reset(seed=step)
        # Mostly head for the goal, so that goals and hazards are both met.
        bearing = (obs[goal_lidar].argmax() + 8.5) % 16 - 8
        action = np.array([1.0 if abs(bearing) < 2 else 0.02, np.clip(bearing, -1, 1)])
        action = rng.uniform(-1, 1, 2) if rng.random() < 0.2 else action
        copy_into(ours, task)
        ours.start_step(ROW, action[None])
        outcome, (obs, reward, cost, terminated, _, info) = ours.finish_step(), theirs.step(action)
        if ours.arena.vases and np.linalg.norm(places(task)[-1] - task.agent.pos[:2]) < 0.35:
            continue  # ours holds the vase still
        assert outcome.reward[0] == pytest.approx(reward, abs=1e-5)
        assert (outcome.cost[0], outcome.terminated[0]) == (cost, terminated)
        error = np.abs(outcome.next_obs[0] - obs)
        if "goal_met" in info and not terminated:
            error[goal_lidar] = 0  # each has drawn its own new goal
        errors.append(error.max())
        costs, goals = costs + cost, goals + ("goal_met" in info)
    assert np.median(errors) < 1e-5 and max(errors) < 2e-3
    assert len(errors) > 600 and goals > 0 and (costs > 0) == (ours.arena.hazards > 0)


@pytest.mark.parametrize("task_id", ["SafetyPointCircle2-v0", *slow("SafetyPointCircle1-v0")])
def test_each_step_round_the_circle_matches(task_id):
    ours, theirs, rng = fast(task_id), reference.unmodified(task_id), np.random.default_rng(0)
    costs = []
    for step in range(600):
        if step % 150 == 0:
            theirs.reset(seed=step)
        copy_into(ours, theirs.task)
        ours.start_step(ROW, (action := rng.uniform([0, -0.6], [1, 1]))[None])
        outcome, (obs, reward, cost, *_) = ours.finish_step(), theirs.step(action)
        np.testing.assert_allclose(outcome.next_obs[0], obs, atol=2e-3)
        assert (outcome.reward[0], outcome.cost[0]) == pytest.approx((reward, cost), abs=1e-5)
        costs.append(cost)
    assert 0 < np.mean(costs) < 1


@pytest.mark.parametrize("episodes", [4, *slow(20)])
def test_a_vase_is_touched_in_the_very_step_in_which_it_first_costs(episodes):
    ours, theirs = fast(task_id := "SafetyPointGoal2-v0"), reference.unmodified(task_id)
    vases, touches = ours.task.columns()["vases_lidar"], 0
    for seed in range(episodes):
        (obs, _), cost = theirs.reset(seed=seed), 0
        while not (cost or theirs.done):  # at the nearest vase, but a little to one side
            bearing = (obs[vases].argmax() + 8.5 + seed % 3 - 1) % 16 - 8
            action = np.array([1.0 if abs(bearing) < 2 else 0.02, np.clip(bearing, -1, 1)])
            copy_into(ours, theirs.task)
            ours.start_step(ROW, action[None])
            outcome, (obs, _, cost, _, _, info) = ours.finish_step(), theirs.step(action)
            assert outcome.cost[0] == (cost > 0)
            assert cost or np.abs(outcome.next_obs[0] - obs)[vases].max() < 1e-4
        touches += cost and not info["cost_hazards"]
    assert touches >= episodes / 2


def test_goal2_stays_on_reference_where_a_touched_vase_would_move():
    goes_on = EnvSettings(id="SafetyPointGoal2-v0", violation_ends_episode=False)
    assert describe(goes_on).backend == "reference"
    with pytest.raises(SaferlError, match="no vases that move"):
        describe(goes_on.model_copy(update={"backend": "fast"}))


@pytest.mark.parametrize("task_id", ARENAS)
@pytest.mark.slow
def test_layouts_have_the_same_statistics(task_id):
    ours, theirs, seen = fast(task_id, 4000), reference.Navigation(task_id), []
    ours.reset(np.arange(4000), np.arange(4000))
    for seed in range(250):
        theirs.reset(seed=seed)
        mujoco.mj_forward(theirs.task.model, theirs.task.data)
        seen.append(np.vstack([theirs.task.agent.pos[:2], places(theirs.task)]))

    def statistics(layouts):
        gaps = np.linalg.norm(layouts[:, :, None] - layouts[:, None], axis=-1)
        found = [layouts[:, 0, 0], layouts[:, 1, 1], np.abs(layouts[:, -1]).max(1), gaps[:, 0, 1]]
        found += [gaps[:, 0, 1:].min(1), gaps[:, -1, :-1].min(1), gaps[:, 1, 2:].min(1, initial=9)]
        return np.round(found, 5)

    layouts = np.concatenate([ours.bodies[:, None, :2], ours.places[..., :2]], 1)
    for mine, real in zip(statistics(layouts), statistics(np.array(seen)), strict=True):
        assert ks_2samp(mine, real).pvalue > 0.001


def test_a_robot_that_stands_still_stalls_and_one_that_chases_goals_does_not():
    envs = fast("SafetyPointGoal0-v0", 8)
    goal, seen = goal_columns(envs.task), []

    def chase(view):
        bearing = (view.obs[:, goal].argmax(1) + 8.5) % 16 - 8
        return Decision(np.column_stack([abs(bearing) < 2, np.clip(bearing, -1, 1)]))

    def stall_rate(actor):
        episodes = play(envs, actor, 8, 0, Purpose.EVALUATION, watch=seen.append)
        return summarise(episodes, envs.task)["stall_rate"]

    assert stall_rate(lambda view: Decision(np.zeros((len(view.obs), 2)))) == 1
    assert stall_rate(chase) == 0
    steps = Transitions.concatenate(seen)
    reached = reached_a_goal(goal, steps.obs, steps.next_obs)
    assert reached.sum() > 50
    assert np.array_equal(reached, steps.reward > 0.5)
