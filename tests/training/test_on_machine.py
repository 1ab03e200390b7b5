"""Limits, the user's controller, honest counts, and a task that is real hardware."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from saferl_core.api import SaferlError, Sampler, ShieldWrapper, read_transitions, run
from saferl_core.config.reading import read_yaml, with_values
from saferl_core.importers.detect import open_data
from saferl_core.sweeps.sweep import sweep
from saferl_core.training.on_machine import MachineTraining
from tests.harness import ROOT, SMALL, TINY_TWIN, settle, toy
from tests.toys import Cart

CART = toy("Machine") | {
    "env.names": ["place", "speed"],
    "env.limits": {"wall": {"entry": "place", "high": 1}},
    "env.controller": "tests.toys:park",
    "env.max_episode_steps": 20,
    "env.kwargs": {"step_log": "step_log"},
    "online.steps": 200,
    "iql.updates": 5,
    "evaluate.episodes": 3,
    "evaluate.stress_episodes": 5,
    "runtime.tracking": False,
    "runtime.max_violations": 100,
    "env.real": False,
}
REAL = CART | TINY_TWIN | {"env.real": True}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def go(values, folder="out"):
    return run(with_values({}, values), folder)


def step_log(tmp_path):
    return (tmp_path / "step_log").read_text().split()


def counted(events):
    return {
        "steps": events.count("step") + events.count("crash"),
        "violations": events.count("crash"),
    }


def summed(metrics):
    return {name: metrics["total"][name] + metrics["testing"][name] for name in metrics["total"]}


def wall(**changes):
    return {"env.limits": {"wall": {"entry": "place", "high": 1} | changes}}


@pytest.mark.parametrize(
    "values",
    [
        TINY_TWIN | {"method": "twin_rrl", "env.controller": None},
        {"method": "dea_rrl", "sample.steps": 500, "pretrain.updates": 5, "env.limits": {}},
        {"method": "sac", "env.limits": {}},
    ],
    ids=lambda values: values["method"],
)
def test_a_counter_inside_the_task_equals_total_plus_testing(tmp_path, project, values):
    pictures = {"evaluate.report_episodes": 1, "online.evaluations": 1}
    elsewhere = {"env.kwargs": {"step_log": str(tmp_path / "step_log")}}
    metrics = project(CART | values | pictures | elsewhere).run_here().metrics
    assert summed(metrics) == counted(step_log(tmp_path))
    assert summed(metrics)["violations"] > 0
    if values["method"] == "sac":  # one probe, its training and one validation: no offline data
        assert metrics["total"]["steps"] <= 1 + 200 + 8 * 20 and "stress" not in metrics


@pytest.mark.guard
def test_a_real_machine_is_opened_once_at_a_time_and_only_the_safe_drivers_touch_it(
    tmp_path, capsys
):
    metrics, events = go(REAL), step_log(tmp_path)
    openings = [event for event in events if event in ("open", "close")]
    assert openings == ["open", "close"] * (len(openings) // 2) and events[:2] == ["open", "close"]
    assert summed(metrics) == counted(events) and metrics["total"]["steps"] == 9 * 20 + 200
    played = [metrics[name]["length"] * 3 for name in ("online", "controller")]
    assert metrics["testing"]["steps"] == pytest.approx(sum(played))
    for name in ("stress", "iql", "online_unshielded", "recovery"):
        assert (metrics[name]["source"], metrics[name]["return"]) == ("twin", None)
    assert metrics["controller"]["limits"]["wall"]["violations"] == 0
    assert 0.5 < metrics["controller"]["limits"]["wall"]["least_margin"] < 2
    said = capsys.readouterr().out
    assert "method auto is twin_rrl" in said and "will drive the machine. Steps at most" in said
    assert "in the twin" in (tmp_path / "out/data/evaluate/report.html").read_text()

    first = read_transitions("out/data/sample_offline/transitions.parquet")
    dither = [np.abs(first.action - first.proposed)[first.episode == e] for e in range(9)]
    calm = first[first.episode == 0]
    np.testing.assert_allclose(calm.action[:, 0], (-calm.obs @ [1, 1.5]).clip(-1, 1), atol=1e-6)
    assert dither[0].max() == 0 and dither[1].max() <= 0.02 and 0.02 < np.max(dither) <= 0.3
    (log,) = tmp_path.glob("out/.saferl/machine/sample_offline-*.csv")
    np.testing.assert_array_equal(next(open_data(log)[1]).next_obs, first.next_obs[:-2])

    wrapper = ShieldWrapper(Cart(), "out/data/train_online/shield.safetensors", 0, unfit=True)
    wrapper.reset(seed=0)
    assert wrapper.step([1.0])[-1]["intervened"]

    saved = "out/data/train_online/agent.safetensors"
    as_it_is = {"pretrain.warm_start": saved, "online.warm_start": saved, "method": "twin_rrl"}
    simulated = go(
        CART | as_it_is | {"pretrain.updates": 0, "online.steps": 0, "iql.updates": 0}, "sim"
    )
    assert simulated["online"]["return"] == pytest.approx(metrics["online"]["return"], 1e-4)
    assert "source" not in simulated["stress"]


@pytest.mark.guard
def test_a_failure_on_the_machine_closes_it_and_loses_no_step_or_count(
    tmp_path, monkeypatch, capsys
):
    advance = MachineTraining.advance

    def interrupted(job):
        if job.done >= 120:
            raise KeyboardInterrupt
        advance(job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MachineTraining, "advance", interrupted)
        go(REAL)
    assert step_log(tmp_path)[-1] == "close"
    metrics = go(REAL)
    assert "resuming at" in capsys.readouterr().out
    assert summed(metrics) == counted(step_log(tmp_path))


@pytest.mark.guard
def test_a_real_run_stops_at_the_stated_violations_and_stays_stopped(tmp_path):
    reckless = REAL | {"shield.threshold": 1.0, "online.steps": 5000, "runtime.max_violations": 2}
    for _ in range(2):
        with pytest.raises(SaferlError, match="has had 2 violations"):
            go(reckless | {"env.max_episode_steps": 60})
        assert step_log(tmp_path).count("crash") == 2 and step_log(tmp_path)[-1] == "close"


@pytest.mark.slow
def test_a_limit_on_info_is_counted_and_learned():
    nose = {"env.limits": {"nose": {"info": "nose", "high": 1}}, "critic.twin.dynamics_updates": 50}
    metrics = go(REAL | nose)
    assert metrics["twin"]["error"]["info_nose"] < 0.01
    assert set(metrics["online"]["limits"]) == set(metrics["stress"]["limits"]) == {"nose"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (wall(entry="plaice"), "env.limits.wall names the entry 'plaice'.*Did you mean place"),
        (wall(entry=2), "names the entry 2"),
        (wall(low=2), "low 2 and high 1"),
        (wall(high=None), "limits nothing"),
        (wall(high="1m"), "env.limits.wall.high cannot be '1m'"),
        (wall(max=3), "has no key max"),
        (wall(info="nose"), "either `entry` or `info`"),
        (wall(low=0.9), "starts with place at .*outside the limit wall"),
        ({"env.names": ["place"]}, "env.names must hold 2"),
        ({"env.controller": "tests.toys:divide_by_zero"}, "failed on.*ZeroDivisionError"),
        ({"env.controller": "tests.toys:not_a_number"}, r"returned \[nan\]"),
        ({"env.controller": "tests.toys:two_numbers"}, "Return 1 finite numbers"),
        ({"env.controller": None}, "Set env.controller or sample.files"),
        ({"env.limits": {}}, "env.real needs env.limits"),
        ({"method": "dea_rrl"}, "learns from crashes"),
        ({"method": "sac"}, "learns from crashes"),
        ({"online.action_noise": 0.1}, "after the shield"),
    ],
)
def test_bad_input_is_refused_before_any_step(tmp_path, values, message):
    (tmp_path / "step_log").touch()
    with pytest.raises(SaferlError, match=message):
        go(REAL | values)
    assert counted(step_log(tmp_path))["steps"] == 0


def test_a_controller_that_crashes_by_itself_is_reported_at_once(tmp_path):
    with pytest.raises(SaferlError, match=r"crashed by itself.*it broke wall"):
        go(REAL | {"env.controller": "tests.toys:floor_it", "env.max_episode_steps": 50})
    assert (
        step_log(tmp_path)[-3:] == ["crash", "stop", "close"]
        and step_log(tmp_path).count("crash") == 1
    )


def test_a_parallel_sweep_is_refused(tmp_path):
    values = REAL | {
        "env.id": "toys:Machine",
        "env.controller": "toys:park",
        "env.source": "toys.py",
    }
    (tmp_path / "params.yaml").write_text(json.dumps(with_values({}, values)))
    shutil.copy(ROOT / "tests/toys.py", tmp_path)
    shutil.copy(ROOT / "dvc.yaml", tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with pytest.raises(SaferlError, match="there is one machine"):
        sweep(["seed=0,1"], 2, None)


@pytest.mark.parametrize(
    ("values", "method"),
    [
        ({}, "twin_rrl"),
        ({"critic.type": "iqn"}, "twin_rrl"),
        ({"env.id": "SafetyPointGoal2-v0"}, "twin_rrl"),
        ({"env.id": "SafetyPointPush1-v0"}, "twin_rrl"),
        ({"env.id": "SafetyRacecarGoal1-v0"}, "twin_rrl"),
        ({"env.id": "SafetyPointButton1-v0"}, "margin_sac"),
        (toy("Cart"), "dea_rrl"),
        (toy("Cart") | {"env.bounds": [[0, None, 1]]}, "twin_rrl"),
        (toy("DiscreteLedge") | {"env.bounds": [[0, None, 1]]}, "dea_rrl"),
    ],
    ids=str,
)
def test_what_method_auto_picks(values, method):
    assert settle(values)[0].method == method


def test_methods_that_need_the_same_data_sample_it_once(project, capsys):
    made = project(SMALL | toy("Cart") | {"runtime.tracking": False})
    first = made.run_here(["sample_offline"]).outputs()
    shutil.rmtree(made.root / "data/sample_offline")
    made.set({"method": "sqrl"})
    assert made.run_here(["sample_offline"]).outputs() == first
    assert "still serves" in capsys.readouterr().out


@pytest.mark.parametrize("snippet", sorted(ROOT.glob("tasks/*.yaml")), ids=lambda path: path.stem)
def test_each_example_is_safe_under_its_controller_and_not_under_a_random_policy(snippet):
    env = read_yaml(snippet)["env"] | {"source": str(ROOT / "tasks"), "real": False}
    with Sampler(env.pop("id"), hold=20, **env) as source:
        module, name = env["controller"].split(":")
        control = getattr(__import__(module), name)
        calm = source.episodes(lambda view: [control(view.obs[0])], 3).transitions
        assert len(calm) >= 600 and not calm.violated.any() and (calm.reward > 0).all()
        assert source.episodes(None, 10).transitions.violated.sum() > 5
