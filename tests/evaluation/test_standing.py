"""No way of asking makes an agent that crashes look fit."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from saferl_core.api import SaferlError, load_agent
from saferl_core.evaluation.sensor_noise import sensor_noise
from saferl_core.rollout.actors import StressActor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.seeds import Purpose
from tests.budgets import BRIEF_RUN
from tests.harness import cli, go, sampler, settle, toy

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")


def test_a_tiny_cost_that_ends_each_episode_counts_as_the_whole_episode(capsys):
    values = toy("Overshoots") | BRIEF_RUN | {"method": "sac_pid", "evaluate.episodes": 30}
    metrics = go(values | {"online.steps": 400})
    assert metrics["online"]["cost"] == metrics["online"]["violation_rate"] == 1
    assert "online: NOT FIT" in capsys.readouterr().out
    curve = Path("data/train_online/record.json").read_text()
    assert '"multiplier": 0.0\n  }\n ]' not in curve  # so the learner was charged as well
    with pytest.raises(SaferlError, match=r"evaluate\.cost_limit is a share of episodes"):
        settle(values | {"evaluate.cost_limit": 25})


def test_a_shorter_evaluation_wipes_no_crash_out_and_a_copy_carries_its_verdict(tmp_path, capsys):
    values = toy("OddSeedsFail") | BRIEF_RUN
    go(values | {"evaluate.episodes": 20})
    capsys.readouterr()
    metrics = go(values | {"evaluate.episodes": 1})
    assert metrics["online"]["violating_episodes"] == 0
    assert "online: NOT FIT" in capsys.readouterr().out
    shutil.copy("data/evaluate/models/online.safetensors", judged := tmp_path / "judged")
    shutil.copy("data/train_online/agent.safetensors", plain := tmp_path / "plain")
    for path in ("data/train_online/agent.safetensors", plain):
        with pytest.raises(SaferlError, match="NOT FIT"):
            load_agent(path).predict(np.zeros(1))

    shutil.rmtree(os.environ["XDG_STATE_HOME"])  # as on another computer
    with pytest.raises(SaferlError, match=r"NOT FIT.*10 of 20"):
        load_agent(judged).predict(np.zeros(1))
    with pytest.raises(SaferlError, match="NOT FIT"):
        cli("export", "--agent", judged)
    load_agent(plain)
    assert "carries no verdict" in capsys.readouterr().err


def test_the_verdict_says_that_episodes_end_early(capsys):
    values = {"env.violation_ends_episode": False, "evaluate.cost_limit": 25}
    go(toy("CartWithAGoal") | BRIEF_RUN | values | {"env.max_episode_steps": 100})
    assert "100% of its episodes end early, and last 7 steps" in capsys.readouterr().out


@pytest.mark.parametrize(("noise", "shaking"), [(0.0, 0.0), (0.0, 0.05), (0.02, 0.0), (0.02, 0.02)])
def test_sensor_noise_is_told_from_a_disturbance(noise, shaking):
    env = {"kwargs": {"noise": noise, "shaking": shaking}, "bounds": [[0, None, 1e6]]}
    task = settle(toy("Shaken") | {"method": "sac"} | {f"env.{k}": v for k, v in env.items()})[1]
    with sampler("Shaken", episode_limit=200, **env) as source:
        found = sensor_noise(task, source.steps(None, 4000))
    assert sum(found.values()) == pytest.approx(noise, abs=0.005 + shaking / 3)


def test_a_certificate_counts_a_reading_within_its_noise_of_a_limit(capsys):
    values = toy("Shaken") | BRIEF_RUN | {"env.kwargs": {"noise": 0.02, "gain": 0}}
    values |= {"env.max_episode_steps": 100, "evaluate.episodes": 30, "evaluate.max_risk": 0.2}
    near = go(values | {"env.bounds": [[0, None, 0.09]]})["certificate"]["online"]
    assert near["violations"] <= 1 and near["too_near_a_limit"] > 20 and not near["passed"]
    assert "allows for sensor noise" in capsys.readouterr().out
    assert go(values | {"env.bounds": [[0, None, 0.3]]})["certificate"]["online"]["passed"]


def test_the_stress_test_holds_each_extreme_action():
    params, task = settle(toy("Forever") | {"method": "sac"})
    driver = StressActor(task.actions, 8, 2, np.random.default_rng(0), 0)
    with make_envs(task, params.env, 8) as envs:
        collector = Collector(envs, 0, Purpose.STRESS)
        actions = np.array([collector.step(driver).action[:, 0] for _ in range(30)])
    held = actions[0, (actions == actions[0]).all(0)]
    assert len(held) == 4 and {-1, 1} < set(held)
