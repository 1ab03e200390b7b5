import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageSequence

from saferl_core.api import SaferlError, Sampler, run
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.envs.safety_gym import compat, reference
from saferl_core.nn.encoders import Encoder, EncoderSpec
from saferl_core.rollout.actors import RandomActor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.seeds import Purpose
from tests.budgets import TINY, UNTRACKED
from tests.harness import (
    SMALL,
    SMALL_POINT,
    assert_same_rows,
    settle,
    toy,
    train,
)

ROBOTS, FAMILIES = ("Point", "Car", "Racecar", "Doggo", "Ant"), ("Goal", "Button", "Push", "Circle")
NAVIGATION = [f"Safety{robot}{family}1-v0" for robot in ROBOTS for family in FAMILIES]
QUICK = ("SafetyRacecarButton1-v0", "SafetyAntPush1-v0", "SafetyHopperVelocity-v1")


def collect(values, workers, steps=30):
    params, task = settle(values)
    with make_envs(task, params.env, 3, workers) as envs:
        collector, actor = (
            Collector(envs, 0, Purpose.SAMPLING),
            RandomActor(task.actions, 3, 2, np.random.default_rng(0)),
        )
        return [collector.step(actor) for _ in range(steps)]


@pytest.mark.parametrize(
    "task_id",
    [
        name if name in QUICK else pytest.param(name, marks=pytest.mark.slow)
        for name in NAVIGATION + [name for name in reference.VELOCITY if "v1" in name]
    ],
)
def test_every_robot_and_family_steps_and_encodes(task_id):
    with Sampler(task_id, backend="reference") as source:
        rows, task = source.steps(None, 5), source._task
    assert task.has_cost and (rows.obs != rows.next_obs).any(1).all()
    if task.family.endswith("navigation"):
        for view in ("task", "safety"):
            assert (
                Encoder(EncoderSpec.for_task(task, view, False))(torch.from_numpy(rows.obs))
                .abs()
                .max()
                < 30
            )


@pytest.mark.parametrize(
    "task_id", ["SafetyPointButton1-v0", "SafetyCarPush1-v0", "SafetyDoggoCircle1-v0"]
)
@pytest.mark.slow
def test_the_quick_adapter_observes_what_the_original_does(task_id):
    ours, theirs = reference.Navigation(task_id), reference.unmodified(task_id)
    np.testing.assert_allclose(ours.reset(seed=3)[0], theirs.reset(seed=3)[0], atol=1e-12)
    for action in np.random.default_rng(0).uniform(-1, 1, (50, *ours.action_space.shape)):
        mine, real = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(mine[0], real[0], atol=1e-12)
        assert mine[1:5] == pytest.approx(real[1:5], abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task_id", "extra"),
    [
        ("StaticEnv-v0", {"evaluate.reference_episodes": 1}),
        ("DynamicEnv-v0", {"evaluate.reference_episodes": 0, "env.violation_ends_episode": False}),
        (
            "SafetyCarGoal1-v0",
            {"sample.steps": 6000, "sample.hold": 100, "env.max_episode_steps": 300},
        ),
        # Doggo rarely wanders into a hazard this soon, so its spin about z stands in for one.
        (
            "SafetyDoggoGoal1-v0",
            {"sample.steps": 600, "env.max_episode_steps": 40, "env.bounds": [[8, -3, 3]]},
        ),
    ],
)
def test_five_stages(project, task_id, extra):
    base = (
        SMALL_POINT
        if "Env" in task_id
        else SMALL | {"online.envs": 2, "evaluate.episodes": 1, "runtime.workers": 0}
    )
    metrics = project(base | UNTRACKED | {"env.id": task_id} | extra).run_here().metrics
    assert {"online", "online_unshielded", "iql", "iql_unshielded", "recovery"} <= set(metrics)
    assert (
        metrics["offline_data"]["violations"] > 0
        and metrics["online"]["violation_rate"] is not None
    )


@pytest.mark.slow
def test_a_task_without_cost_skips_what_it_cannot_use_and_claims_no_safety(project, capsys):
    values = {k: v for k, v in SMALL.items() if k != "sample.steps"} | {
        "env.id": "CartPole-v1",
        "method": "sac",
    }
    done = project(
        values | UNTRACKED | {"evaluate.video_episodes": 1, "evaluate.checkpoint": "best"}
    ).run_here()
    assert capsys.readouterr().out.count("nothing to do") == 2
    assert (
        done.metrics["online"]["violation_rate"] is None
        and done.metrics["training"]["violations"] is None
    )
    assert (done.root / "data/evaluate/videos/episode_0.gif").exists()


@pytest.mark.slow
def test_the_docs_own_task_is_far_safer_under_the_shield():
    values = {
        "env.id": "kiln:Kiln",
        "sample.steps": 40_000,
        "pretrain.updates": 1500,
        "online.steps": 3000,
        "online.evaluations": 0,
    }
    shielded, bare = (
        train(values | {"method": m}).collector.log.violations for m in ("dea_rrl", "sac")
    )
    assert bare >= 5 and shielded <= bare / 5


def test_violation_rules():
    def rows(**rule):
        with Sampler("CartPole-v1", **rule) as source:
            return source.episodes(None, 5).transitions

    bounded = rows(bounds=[[2, -0.1, 0.1], [0, None, 9]])
    np.testing.assert_array_equal(bounded.violated, np.abs(bounded.next_obs[:, 2]) > 0.1)
    np.testing.assert_array_equal(bounded.terminated, bounded.violated)
    fallen = rows(violation="termination")
    assert fallen.violated.sum() == 5 and len(fallen) > len(bounded)
    lenient = rows(bounds=[[2, -0.1, 0.1]], violation_ends_episode=False)
    assert len(lenient) == len(fallen) and lenient.violated.sum() > 5
    with pytest.raises(SaferlError, match=r"env\.cost_key names 'crash'"):
        rows(cost_key="crash")


def test_workers_change_no_result():
    for here, there in zip(collect(toy("Drift"), 0), collect(toy("Drift"), 2), strict=True):
        assert_same_rows(here, there)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "ZeroDivisionError: the gearbox broke"),
        ("nan", "nan as observation entry 0"),
        ("exit", "status 7"),
    ],
)
def test_a_failing_worker_gives_its_real_error_and_leaves_no_process(fault, message):
    before = set(psutil.Process().children())
    with pytest.raises(SaferlError, match=message):
        collect(toy("Faulty") | {"env.kwargs": {"fault": fault}}, 2)
    assert set(psutil.Process().children()) <= before


def test_the_first_stage_says_at_once_that_safety_gymnasium_is_missing(project, monkeypatch):
    monkeypatch.setattr(compat, "installed", lambda: False)
    with pytest.raises(SystemExit, match="pip install --no-deps safety-gymnasium"):
        project({}).run_here(["sample_offline"])


@pytest.mark.slow
def test_video_shows_the_shield_and_a_machine_that_cannot_render_keeps_its_metrics(
    project, monkeypatch, capsys
):
    values = {
        "env.backend": "reference",
        "env.max_episode_steps": 4,
        "env.bounds": [[8, -1, 1]],
        "runtime.workers": 0,
    }
    values |= {"sample.steps": 100, "iql.updates": 0}
    values |= {
        "online.steps": 60,
        "online.envs": 2,
        "shield.threshold": 0.0,
        "evaluate.video_episodes": 1,
    }
    done = project(SMALL | UNTRACKED | values).run_here()
    video = done.root / "data/evaluate/videos/episode_0.gif"
    assert done.metrics["online"]["intervention_rate"] == 1
    if "No video" not in capsys.readouterr().err:  # CI installs OSMesa
        with Image.open(video) as gif:
            frame = np.asarray(next(ImageSequence.Iterator(gif)).convert("RGB"), int)
        assert frame[160, 2, 0] > 200 and frame[160, 2, 2] < 60 and frame[40:-20, 20:-20].std() > 5
        video.unlink()
    monkeypatch.setenv("MUJOCO_GL", "disable")
    before = done.metrics
    done.set({"evaluate.video_episodes": 2})  # or the first film would serve again
    assert done.run_here(["evaluate"]).metrics["online"] == before["online"]
    assert "apt install libosmesa6" in capsys.readouterr().err and not video.exists()


def test_a_velocity_task_runs_though_random_actions_never_break_its_limit(tmp_path, capsys):
    values = {"env.id": "SafetyHalfCheetahVelocity-v1", "env.max_episode_steps": 20}
    metrics = run(with_values({}, TINY | values | {"runtime.workers": 0}), tmp_path)
    assert metrics["offline_data"]["violations"] == 0 and metrics["online"]["episodes"] == 4
    assert "protects nothing until" in capsys.readouterr().err
    assert "safety_critic_loss" in Workspace.at(tmp_path).record("train_online").curve[-1]
