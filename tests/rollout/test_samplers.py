import numpy as np
import pytest

from saferl_core.agent.storage import save_agent
from saferl_core.api import (
    Decision,
    SaferlError,
    Sampler,
    before_violations,
    read_transitions,
    with_absorbing_states,
)
from saferl_core.datasets.transitions import Transitions
from saferl_core.evaluation.statistics import summarise
from saferl_core.rollout import actors
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose, episode_seeds
from tests.harness import (
    assert_same_rows,
    online_job,
    pretrain,
    sample,
    sampler,
    settle,
    toy,
)


def test_steps_are_exact_and_go_on_across_calls():
    with sampler("ReusesItsArray", envs=3, episode_limit=4) as source:
        rows = Transitions.concatenate([source.steps(None, 7), source.steps(None, 10)])
    assert len(rows) == 17
    first = rows[rows.episode == 0]
    assert first.obs[:, 0].tolist() == [0, 1, 2, 3]
    assert first.next_obs[:, 0].tolist() == [1, 2, 3, 4]  # the true last one, not the reset's
    assert first.truncated.tolist() == [False] * 3 + [True] and not rows.terminated.any()


def test_whole_episodes_come_with_ids_and_returns():
    with sampler("OddSeedsEndAtThree", envs=3, episode_limit=5) as source:
        rows, ids, returns = source.episodes(None, 4)
    assert (ids.tolist(), returns.tolist(), len(rows)) == ([0, 1, 2, 3], [5, 3, 5, 3], 16)


def test_a_horizon_masks_what_ended_and_bootstraps_the_rest():
    def recurrent(view):
        assert (view.previous_reward == (view.step > 0)).all()
        np.testing.assert_allclose(view.previous_action[:, 0], view.step / 10, atol=1e-6)
        return Decision(
            (view.state + 1) / 10, view.state + 1, value=100 * view.state[:, 0] + view.obs[:, 0]
        )

    with sampler("OddSeedsEndAtThree", envs=2, state_size=1) as source:
        batch = source.horizon(recurrent, 3, 5)
    assert batch["obs"].shape == (5, 3, 1)
    assert batch["valid"].sum(0).tolist() == [5, 3, 5]
    assert batch["bootstrap"].tolist() == [505, 0, 505]


@pytest.mark.parametrize(("crash", "steps"), [(6, [3, 4, 5]), (1, [0])])
def test_the_last_three_steps_before_a_violation(crash, steps):
    with sampler("CrashesAt", envs=2, kwargs={"step": crash}) as source:
        assert before_violations(source.steps(None, 2 * crash), 3).step.tolist() == steps * 2


def test_the_stage_keeps_windows_that_span_its_chunks():
    values = {
        "env.kwargs": {"step": 502},
        "sample.steps": 2100,
        "sample.envs": 2,
        "sample.last": 4,
        "sample.keep_share": 0.0,
    }
    assert sample(*settle(toy("CrashesAt") | values)).step.tolist() == [498, 499, 500, 501] * 4


@pytest.mark.parametrize("limit", [2, 9])
def test_absorbing_states_follow_terminations_only(limit):
    with sampler("CrashesAt", kwargs={"step": 3}, episode_limit=limit, frames=True) as source:
        rows = with_absorbing_states(source.episodes(lambda view: [[0.5]], 1).transitions)
    assert {len(column) for column in rows.columns().values()} == {2 if limit == 2 else 4}
    assert rows.extras["frame"][:2, 64, 64, 0].tolist() == [1, 2]
    if limit == 2:
        assert not rows.next_obs[:, 1].any()
    else:
        assert rows.obs.tolist() == [[0, 0], [1, 0], [2, 0], [0, 1]]
        assert rows.next_obs.tolist() == [[1, 0], [2, 0], [0, 1], [0, 1]]
        assert (rows.action[:, 0].tolist(), rows.reward.tolist()) == ([0.5] * 3 + [0], [1, 1, 1, 0])


def test_action_noise_is_independent_per_axis_and_within_bounds():
    with sampler("Drift", envs=4, action_noise=0.6) as source:
        rows = source.steps(lambda view: np.full((len(view.obs), 2), 0.175), 2000)
        assert source.split(rows.obs)["age"][:, 0].tolist() == rows.step.tolist()
    assert (rows.action.min(), rows.action.max()) == (np.float32(0.06), np.float32(0.29))
    assert abs(np.corrcoef(rows.action.T)[0, 1]) < 0.07
    assert (rows.proposed == np.float32(0.175)).all()


def test_observation_noise_reaches_the_actor_but_not_the_data():
    params, task = settle(toy("Forever") | {"env.max_episode_steps": 500})
    echo = actors.noisy(
        lambda view: Decision(view.obs), task.actions, np.random.default_rng(0), 0.1
    )
    episodes = play(make_envs(task, params.env, 1), echo, 1, 0, Purpose.EVALUATION)
    assert summarise(episodes, task)["abs_action_0"] == pytest.approx(
        0.1 * (2 / np.pi) ** 0.5, rel=0.1
    )


def test_five_and_six_values_store_the_same_rows():
    six, five = (
        sample(*settle(toy(name) | {"sample.steps": 300})) for name in ("Drift", "FiveValueDrift")
    )
    assert six.violated.any()
    assert_same_rows(six, five)


@pytest.mark.parametrize("envs", [1, 2, 7])
def test_evaluation_counts_exactly_n_episodes_and_not_the_first_to_finish(envs):
    params, task = settle(toy("OddSeedsFail") | {"env.max_episode_steps": 30})
    still = lambda view: Decision(0 * view.obs)  # noqa: E731
    episodes = play(
        make_envs(task, params.env, envs, info_keys=["steps"]),
        still,
        10,
        0,
        Purpose.EVALUATION,
        ["steps"],
    )
    figures = summarise(episodes, task)
    assert (figures["episodes"], figures["violation_rate"], figures["length"]) == (10, 0.5, 15.5)
    assert figures["info_steps"] == pytest.approx((465 + 1) / 31)


def test_no_two_seeds_or_purposes_share_an_episode():
    seeds = np.concatenate(
        [episode_seeds(s, p, np.arange(20_000)) for s in range(10) for p in Purpose]
    )
    assert len(np.unique(seeds)) == len(seeds) and seeds.max() < 2**32
    starts = np.sort(
        [episode_seeds(seed, Purpose.TRAINING, np.zeros(1, int))[0] for seed in range(100)]
    )
    assert np.diff(starts).min() > 2_000_000


def test_sampling_for_violations_stops_at_the_count_or_says_why_not():
    values = {"sample.violations": 5, "sample.steps": 500, "sample.envs": 1}
    assert len(sample(*settle(toy("CrashesAt") | values))) == 30
    with pytest.raises(SaferlError, match="Only 0 violations occurred in 500 steps"):
        sample(*settle(toy("Forever") | values))


@pytest.mark.slow
def test_saved_policies_and_mixtures_drive_the_sampling(tmp_path):
    values = toy("Ledge") | {"sample.steps": 1000}
    shield = pretrain(
        values | {"pretrain.updates": 150, "critic.width": 32, "critic.learning_rate": 0.01}
    )
    save_agent(shield.agent, tmp_path / "shield")
    saved = values | {"sample.model": str(tmp_path / "shield"), "sample.exploration": 0.0}
    assert not sample(*settle(saved | {"sample.actions": "recovery"})).violated.any()
    mixed = sample(*settle(saved | {"sample.actions": "mixed", "sample.random_share": 0.4}))
    assert mixed.violated.mean() == pytest.approx(0.2, abs=0.04)
    with pytest.raises(SaferlError, match="holds no such policy"):
        sample(*settle(saved | {"sample.actions": "task"}))


def test_params_reach_horizons_absorbing_states_and_frames(project):
    values = {
        "sample.episodes": 3,
        "sample.horizon": 8,
        "sample.absorbing": True,
        "sample.frames": True,
    }
    folder = (
        project(toy("CrashesAt") | values | {"runtime.tracking": False})
        .run_here(["sample_offline"])
        .root
        / "data/sample_offline"
    )
    assert np.load(folder / "horizon.npz")["valid"].sum(0).tolist() == [6, 6, 6]
    assert np.load(folder / "frames.npz")["frame"].shape == (18, 128, 128, 3)
    assert read_transitions(folder / "absorbing.parquet").obs.shape == (21, 2)


@pytest.mark.parametrize(
    "mode",
    [{}, {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": "SameStep"}}],
    ids=["its own", "same step"],
)
def test_a_vector_env_gives_whole_episodes_that_end_in_their_true_last_state(mode):
    source = toy("Cart")["env.source"]
    with Sampler(
        "tests.toys:vector_of_poles", envs=4, source=source, kwargs={"mode": mode}
    ) as poles:
        rows, ids, _ = poles.episodes(None, 9)
    assert ids.tolist() == list(range(9)) and rows.terminated.sum() == 9
    assert (np.abs(rows.next_obs[rows.terminated, 2]) > 0.2).all()
    np.testing.assert_array_equal(rows.next_obs[~rows.ended], rows.obs[rows.step > 0])
    assert len(np.unique(rows.obs[rows.step == 0], axis=0)) == 9


def test_a_sampler_returns_named_info():
    with Sampler("tests.toys:Cart", source=toy("Cart")["env.source"], info_keys=["steps"]) as carts:
        assert carts.steps(None, 3).extras["info_steps"].tolist() == [1, 2, 3]


def test_global_generators_and_a_stochastic_agent_repeat_and_are_left_alone():
    def rows(name, policy, envs):
        with sampler(name, envs=envs, episode_limit=3) as source:
            return source.episodes(policy, 4).transitions

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    alone, together = (rows("GlobalDice", None, envs).next_obs for envs in (1, 3))
    assert len(np.unique(alone)) == 12 and (alone == together).all()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    agent = online_job(toy("Toy") | {"method": "sac"}).agent
    assert_same_rows(rows("Toy", agent, 2), rows("Toy", agent, 2))
