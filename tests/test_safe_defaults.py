"""Nothing wrong is driven, kept or served, and nothing of the user's is lost."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from saferl_core.api import SaferlError, Sampler, load_agent, read_transitions, run
from saferl_core.common import imports
from saferl_core.common.errors import nearest, one_line, warn
from saferl_core.config.reading import read_yaml, with_values
from saferl_core.jobs.watching import require_watchable_code, require_watchable_inputs
from saferl_core.learners.penalties import CostLimit
from saferl_core.runtime.process import prepared
from saferl_core.sweeps.figures import _legend
from saferl_core.sweeps.groups import Group
from saferl_core.tracking.ui import _announce
from tests.harness import SMALL, TINY_TWIN, cli, finish, online_job, settle, toy

BRIEF = {"online.steps": 40, "online.evaluations": 0, "online.snapshots": 1, "iql.updates": 0}
BRIEF |= {"evaluate.episodes": 2, "evaluate.stress_episodes": 0, "evaluate.video_episodes": 0}
BRIEF |= {"env.max_episode_steps": 10, "runtime.tracking": False, "sac.width": 8}
SAC = BRIEF | {"method": "sac"}
SHIELDED = toy("Cart") | BRIEF | TINY_TWIN | {"env.bounds": [[0, None, 1]]}
TASK = """import gymnasium
import numpy as np
import helper

class Task(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self, render_mode=None):
        print("drawn for a", render_mode)
    def reset(self, *, seed=None):
        return np.zeros(1), {}
    def step(self, action):
        return np.zeros(1), helper.REWARD, False, False, {}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, request):
    if "odd_names" not in request.node.name:
        request.getfixturevalue("no_plots")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def on_the_path(tmp_path, monkeypatch):
    """A task, and a package of many files that it imports, both outside the project."""
    (package := tmp_path / "ros/helper").mkdir(parents=True)
    (package / "__init__.py").write_text("from helper import a, b\nREWARD = 1.0\n")
    for name in "ab":
        (package / f"{name}.py").write_text("import xmltodict\n")
    (package.parent / "faraway.py").write_text(TASK)
    monkeypatch.syspath_prepend(package.parent)
    return package


def go(values, folder="."):
    return run(with_values({}, values), folder)


@pytest.mark.slow
def test_a_warm_start_keeps_its_threshold_refuses_other_limits_and_is_not_deleted():
    go(SHIELDED | {"shield.threshold": 0.45})
    saved = "data/train_online/agent.safetensors"
    again = SHIELDED | {
        "pretrain.warm_start": saved,
        "pretrain.updates": 0,
        "online.warm_start": saved,
    }
    with pytest.raises(SaferlError, match=r"made for the limits \[\[0, None, 1.0\]\]"):
        go(again | {"env.bounds": [[0, None, 0.8]]})
    go(again)
    assert load_agent(saved).shield.threshold == 0.45
    with pytest.raises(SaferlError, match="built with network"):
        go(again | {"sac.width": 16})
    assert (
        load_agent(saved) and Path("data/train_online/checkpoints/snapshot_1.safetensors").exists()
    )


def test_dvc_refuses_an_input_that_it_would_delete_or_not_watch(tmp_path):
    with pytest.raises(SaferlError, match="which DVC deletes"):
        require_watchable_inputs(
            settle(toy("Cart") | SAC | {"online.warm_start": "data/train_online/a"})[0]
        )
    Path("logs").mkdir()
    Path("logs/monday").symlink_to(tmp_path)
    with pytest.raises(SaferlError, match="linked folder logs/monday"):
        require_watchable_inputs(settle(toy("Cart") | SAC | {"iql.files": "logs"})[0])


@pytest.mark.slow
def test_an_edit_beyond_the_project_and_a_new_simulator_version_both_rerun(
    on_the_path, monkeypatch, capsys
):
    values = SAC | {"env.id": "faraway:Task"}
    assert go(values)["online"]["return"] == 10
    (on_the_path / "__init__.py").write_text("from helper import a, b\nREWARD = -1.0\n")
    assert go(values)["online"]["return"] == -10
    with pytest.raises(SaferlError, match=r"would not notice edits to .*faraway\.py"):
        require_watchable_code(settle(values)[0])
    Path("tasks").mkdir()
    Path("tasks/near.py").write_text(TASK.replace("import helper", "import helper, xmltodict"))
    require_watchable_code(settle(values := values | {"env.id": "near:Task"})[0])
    go(values)
    version = imports._version
    monkeypatch.setattr(
        imports, "_version", lambda name: "99" if name == "xmltodict" else version(name)
    )
    capsys.readouterr()
    go(values)
    assert "finished already" not in capsys.readouterr().out
    Path("params.yaml").write_text(json.dumps(with_values({}, values)))
    assert "drawn for a human" in cli("play", "--episodes", "1")


def test_a_log_under_a_linked_folder_is_watched(tmp_path):
    (tmp_path / "monday").mkdir()
    Path("logs").mkdir()
    Path("logs/monday").symlink_to(tmp_path / "monday")
    values = toy("Ledge") | SAC | {"sample.kind": "crashes", "sample.files": "logs"}
    for rows in (2, 3):
        text = "obs_0,action_0,reward,cost,terminated\n" + "0,0,0,1,1\n" * rows
        (tmp_path / "monday/log.csv").write_text(text)
        go(values)
        assert len(read_transitions("data/sample_offline/transitions.parquet")) == rows


@pytest.mark.slow
def test_a_forced_run_samples_anew(project):
    made = project(SMALL | {"env.id": "kiln:Kiln", "runtime.tracking": False})
    made.run_here(["sample_offline"])
    assert "still serves" not in made.run("dvc", "repro", "-f", "sample_offline")


def test_an_export_notices_another_checkpoint_or_a_new_log(project, monkeypatch):
    made = project(SAC | {"env.id": "kiln:Kiln", "iql.updates": 2, "iql.files": "logs"})
    monkeypatch.chdir(made.root)
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("obs_0,obs_1,action_0,reward\n" + "1,2,3,4\n" * 3)
    made.run_here()
    shutil.copy("logs/a.csv", "logs/b.csv")
    with pytest.raises(SaferlError, match=r"logs/b\.csv is new"):
        cli("export", "--agent", "iql")
    made.set({"evaluate.checkpoint": "snapshot_1"})
    with pytest.raises(SaferlError, match=r"evaluate\.checkpoint latest, but it is now snapshot_1"):
        cli("export")


def test_auto_takes_no_crashes_for_a_tighter_threshold_and_no_unsafe_shield_for_a_runner():
    assert settle({})[0].method == settle({"shield.threshold": 0.3})[0].method == "twin_rrl"
    assert settle({"env.id": "SafetySwimmerVelocity-v1"})[0].method == "sac_pid"


def test_logs_get_the_tolerance_for_gain_and_a_simulators_history_promises_none():
    logs = {
        "env.id": "logs",
        "env.names": ["x"],
        "env.action_bounds": [[0, 1]],
        "sample.files": "a",
    }
    assert settle(logs | {"env.bounds": [[0, 0, 1]]})[0].critic.twin.gain_error == 0.2
    assert settle(SHIELDED | {"env.history": 1})[0].critic.twin.delay == 0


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


def test_a_limit_on_cost_steers_a_rare_crash_to_that_limit():
    """A learner whose chance of a crash falls with the multiplier, and one episode a window."""
    settings = settle({"method": "sac_pid", "penalty.gains": [0.0, 0.002, 0.0]})[0].penalty
    penalty, rng, chances = CostLimit(settings, None), np.random.default_rng(0), []
    for episode in range(1, 20_000):
        chances.append(0.5 * np.exp(-penalty.multiplier))
        penalty.costs.append(float(rng.random() < chances[-1]))
        penalty.update(episode / 99)
    assert np.mean(chances[10_000:]) == pytest.approx(0.02, abs=0.005)


def test_the_cpu_never_starts_cuda_and_auto_is_the_cpu(monkeypatch):
    def old_driver(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    for name, value in {"device_count": lambda: 1, "is_available": lambda: True}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "get_rng_state", old_driver)
    with prepared(0):
        assert online_job(toy("Cart") | SAC).agent.device.type == "cpu"


def test_python_values_odd_names_and_impossible_dates():
    values = toy("Cart") | SAC | {"seed": np.int64(3), "env.bounds": ((0, None, np.float32(1)),)}
    shifts = {r"$\textbf{m}_0 \le 2$": {"gain": 0.5}}
    metrics = go(values | {"env.source": Path(values["env.source"]), "evaluate.shifts": shifts})
    assert list(metrics["shifts"]) == list(shifts)
    assert read_transitions("data/evaluate/traces/online.parquet").reward.sum() == pytest.approx(
        2 * metrics["online"]["return"], abs=1e-4
    )
    for value in ("2026-02-30", "9" * 5000):
        Path("params.yaml").write_text(f"seed: {value}")
        with pytest.raises(SaferlError, match="impossible date or number"):
            read_yaml(Path("params.yaml"))
    assert nearest("UPPER", ["lower", "upper", "wanted"]) == "upper"


def test_a_long_legend_leaves_the_plot_its_room():
    figure = Figure(figsize=(10, 4), layout="constrained")
    plot = figure.subplots()
    _legend(figure, [Group("env.limits=" + "{'wall': {'entry': 'x'}} " * 9, [])] * 2)
    figure.draw_without_rendering()
    assert (
        plot.get_position().width > 0.85 and plot.get_position().height * figure.get_figheight() > 3
    )


def test_a_warning_can_be_captured_and_no_message_shows_a_password(caplog, capsys):
    with caplog.at_level(logging.WARNING, "saferl"):
        warn("mind the gap")
    _announce("https://me:hunter2@tracking.example/#/runs", browser=False)
    assert caplog.messages == ["mind the gap"] and "hunter2" not in capsys.readouterr().out
    assert "hunter2" not in one_line(OSError("cannot reach postgresql://me:hunter2@db/runs"))


def test_curves_have_length_and_info_and_iql_has_milestones_and_a_warm_start():
    values = toy("Cart") | SAC | {"online.info_keys": ["steps"], "env.violation": "none"}
    values |= {
        "iql.updates": 4,
        "iql.evaluations": 2,
        "iql.evaluation_episodes": 1,
        "iql.snapshots": 2,
    }
    assert go(values)["total"]["steps"] == 40 + 2 * 10
    online, offline = (
        json.loads(Path(f"data/{stage}/record.json").read_text())["curve"][-1]
        for stage in ("train_online", "offline_iql")
    )
    assert (online["length"], online["info_steps"]) == (10, 5.5) and "validation_return" in offline
    first = shutil.copy("data/offline_iql/checkpoints/snapshot_1.safetensors", "first")
    go(values | {"iql.warm_start": first, "iql.learning_rate": 1e-9})
    after, before = (
        load_agent(p).predict([0.3, 0]) for p in ("data/offline_iql/agent.safetensors", first)
    )
    assert after.action == pytest.approx(before.action, abs=1e-5)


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


def test_a_rerun_of_the_evaluation_plays_only_new_episodes_and_equals_a_fresh_one(tmp_path):
    values = toy("Machine") | SAC | {"env.real": False, "env.kwargs": {"books": "books"}}
    values |= {
        "env.violation": "cost",
        "env.violation_ends_episode": False,
        "evaluate.episodes": 50,
    }
    go(values)
    for changes, episodes in (({"evaluate.max_risk": 0.5}, 0), ({"evaluate.episodes": 52}, 2)):
        Path("books").write_text("")
        go(values := values | changes)
        events = Path("books").read_text().split()
        assert events.count("step") + events.count("crash") == 10 * episodes
    go(values, "fresh")
    assert (
        Path("data/evaluate/metrics.json").read_bytes()
        == Path("fresh/data/evaluate/metrics.json").read_bytes()
    )
    other = go(values | {"evaluate.seed": 5})
    assert other["online"] != go(values)["online"] and other["total"] == go(values)["total"]
