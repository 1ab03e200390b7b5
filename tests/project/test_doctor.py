"""What `saferl doctor` says of a key and of a run's cost."""

import re
from pathlib import Path

import pytest
from gymnasium.spaces import Box

from saferl_core.api import SaferlError
from saferl_core.envs.spaces import describe_observations
from saferl_core.jobs.preflight import cautions
from saferl_core.project.estimate import estimate
from tests.harness import ROOT, cli, settle, toy


@pytest.mark.parametrize(
    ("params", "key", "lines"),
    [
        ("{}", "sac.update_ratio", ["0.5 every_task", "0.03125 navigation", "0.015625 fast"]),
        ("{method: sac_pid}", "online.envs", ["penalty.type is cost_limit", "16 a rule"]),
        ("{seed: 4}", "seed", ["0 saferl's default", "4 params.yaml"]),
        ("{}", "method", ["twin_rrl auto, as SafetyPointGoal1-v0 has margins"]),
    ],
)
def test_it_says_where_a_value_came_from(tmp_path, monkeypatch, params, key, lines):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text(params)
    said = re.sub(r" +from ", " ", cli("doctor", "--explain", key))
    assert said.startswith(f"{key} is ") and all(line in said for line in lines)
    with pytest.raises(SaferlError, match="Did you mean seed"):
        cli("doctor", "--explain", "sede")


def test_it_counts_a_runs_steps_and_likely_violations():
    values = toy("CrashesAt") | {"method": "dea_rrl", "sample.steps": 60_000, "iql.updates": 0}
    found = estimate(*settle(values | {"evaluate.episodes": 0, "online.evaluations": 0}))
    crashes = int(re.search(r"about ([\d,]+) violations", found.violations)[1].replace(",", ""))
    assert found.steps == 90_000 and crashes == pytest.approx(10_000, rel=0.2)


def test_it_gives_a_machines_own_time_and_takes_no_step(tmp_path):
    values = toy("Machine") | {"env.kwargs": {"step_log": str(tmp_path / "b")}, "env.period": 60}
    values |= {"env.bounds": [[0, -2, 1]], "env.controller": "tests.toys:park"}
    found = estimate(*settle(values | {"env.max_episode_steps": 100}))
    assert found.steps == 900 + 12_000 + 4000 and "machine moves for 11.7 days" in str(found)
    assert "step" not in (tmp_path / "b").read_text()


def test_a_run_says_first_that_it_will_crash_or_take_hours():
    values = {"env.id": "SafetyPointButton1-v0", "method": "dea_rrl", "runtime.workers": 1}
    said = " ".join(cautions(*settle(values | {"online.steps": 10_000_000})))
    assert "3,000,000 random steps" in said and "hours" in said
    assert not list(cautions(*settle({})))


def test_a_vision_task_is_refused_as_one():
    with pytest.raises(SaferlError, match=r"is a vision task.*Use SafetyCarGoal1-v0"):
        settle({"env.id": "SafetyCarGoal1Vision-v0", "env.source": str(ROOT / "tasks")})
    with pytest.raises(SaferlError, match="is a picture"):
        describe_observations(Box(0, 255, (64, 64, 3), "uint8"))
