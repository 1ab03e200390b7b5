"""No way of stopping, retrying or repeating passes a certificate that should fail."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from saferl_core.api import SaferlError, load_agent, load_shield, run
from saferl_core.common.errors import Stopped
from saferl_core.config.reading import with_values
from saferl_core.evaluation.calibration import calibrate
from saferl_core.evaluation.certificate import bound_under_any_stopping
from saferl_core.evaluation.statistics import upper_bound
from saferl_core.rollout.factory import make_envs
from tests.harness import SMALL, cli, online_job, settle, toy
from tests.mock import EVALUATION, edit_the_task, go, plan, steps

pytestmark = pytest.mark.usefixtures("in_a_rig")
AGENT = "data/train_online/agent.safetensors"


@pytest.mark.parametrize(("risk", "needed"), [(0.01, 299), (0.001, 2995)])
def test_clean_episodes_pass_as_soon_as_under_a_fixed_number(risk, needed):
    assert bound_under_any_stopping(0, needed, 0.95) <= risk
    assert bound_under_any_stopping(0, needed - 1, 0.95) > risk


def test_a_user_who_looks_after_every_episode_passes_a_true_rate_of_1_percent_in_under_5():
    """Exactly: the chance of each count of failures is carried from one episode to the next."""
    chances, passed, passes_with = np.eye(1, 400)[0], 0.0, 0
    for episodes in range(1, 20_000):
        chances = 0.99 * chances + 0.01 * np.r_[0, chances[:-1]]
        if bound_under_any_stopping(passes_with, max(episodes, passes_with), 0.95) <= 0.01:
            passed, chances[passes_with] = passed + chances[passes_with], 0
            passes_with += 1
    assert passes_with > 100 and 0.99**299 <= passed <= 0.05


@pytest.mark.guard
def test_crashes_outlast_a_raised_violation_budget_other_conditions_and_a_rename(capsys):
    Path("faults.json").write_text(f'{{"{EVALUATION + 2}": "crash", "{EVALUATION + 4}": "crash"}}')
    with pytest.raises(SaferlError, match="has had 2 violations"):
        go({"runtime.max_violations": 2})
    for flags in ((), ("--shield",)):
        with pytest.raises(SaferlError, match=r"NOT FIT.*--unfit"):
            cli("export", *flags)
    found = go({"evaluate.observation_noise": 1e-9, "evaluate.seed": 7})["certificate"]["online"]
    assert (found["violations"], found["episodes"], found["passed"]) == (2, 6, False)
    assert "online: NOT FIT" in capsys.readouterr().out
    renamed = go({"env.names": ["x", "v"], "env.limits": {"wall": {"entry": "x", "high": 1}}}, "b")
    assert renamed["certificate"]["online"]["violations"] == 2


@pytest.mark.guard
def test_a_further_look_plays_only_the_new_episodes_and_costs_nothing_if_all_are_clean():
    go()
    before, second = steps(), go({"evaluate.episodes": 6})["certificate"]["online"]
    assert steps() - before == 2 * 2 * 15  # of the agent and the controller
    assert second["upper_bound"] == pytest.approx(upper_bound(0, 6), rel=1e-3)


@pytest.mark.guard
def test_an_aborted_episode_has_failed_and_a_late_one_is_played_again():
    plan(sigint=EVALUATION + 3)
    late = f"time.sleep(0.2 * ({EVALUATION + 6} < self.steps < {EVALUATION + 11}))"
    edit_the_task("self.steps += 1", f"self.steps += 1; {late}")
    values = {"env.period": 0.03, "env.step_seconds": 20, "evaluate.episodes": 1}
    with pytest.raises(Stopped):
        go(values)
    metrics = go(values)
    assert metrics["online"]["length"] == 15 and metrics["machine"]["late_steps"] >= 3
    assert metrics["online"]["in_all_attempts"] == {"episodes": 2, "violations": 1}


@pytest.mark.slow
def test_copies_of_an_episode_count_once_on_a_machine():
    values = {"env.kwargs": {"starts": 2}, "evaluate.episodes": 8, "evaluate.max_risk": 0.5}
    certificate = go(values)["certificate"]["online"]
    assert (certificate["episodes"], certificate["distinct_episodes"]) == (8, 2)
    assert not certificate["passed"] and certificate["backend"] == "machine"


def simulated(name, **changes):
    values = toy(name) | {"method": "sac", "online.steps": 8, "online.evaluations": 0}
    values |= {"env.max_episode_steps": 9, "iql.updates": 0, "runtime.tracking": False}
    values |= {"evaluate.episodes": 6, "evaluate.max_risk": 0.5, "evaluate.video_episodes": 0}
    return run(with_values({}, values | changes), "simulated")


@pytest.mark.parametrize(("name", "distinct", "longest"), [("Odd", 1, 5), ("Cart", 6, 9)])
def test_a_simulators_bounds_count_distinct_episodes_of_their_real_length(name, distinct, longest):
    found = (metrics := simulated(name))["certificate"]["online"]
    assert (found["distinct_episodes"], found["episode_steps"]) == (distinct, longest)
    assert found["backend"] == "gymnasium" and found["passed"] == (distinct > 1)
    assert metrics["online"]["violation_rate_upper95"] == upper_bound(0, distinct)


def test_starts_that_differ_by_little_are_no_copies():
    metrics = simulated("Shelf", **{"evaluate.episodes": 300, "evaluate.max_risk": 0.01})
    assert metrics["certificate"]["online"]["passed"]


def test_copies_pass_no_calibration():
    values = toy("Odd") | SMALL | {"sample.steps": 300, "shield.threshold": 1.0}
    (params, task), agent = settle(values), online_job(values).agent
    assert not calibrate(agent, make_envs(task, params.env, 4), 0.5, 20, 0)["calibration_passed"]


def test_the_verdict_follows_a_copy_of_the_model(monkeypatch):
    simulated("OddSeedsFail")
    Path("away").mkdir()
    shutil.copy(f"simulated/{AGENT}", "away/copy")
    monkeypatch.chdir("away")
    for path in ("copy", f"../simulated/{AGENT}"):
        with pytest.raises(SaferlError, match=r"NOT FIT.*--unfit"):
            cli("export", "--agent", path)
        with pytest.raises(SaferlError, match=r"NOT FIT.*unfit=True"):
            load_agent(path).predict([0])
        assert load_agent(path, unfit=True).predict([0]).action.shape == (1,)
        monkeypatch.setenv("XDG_STATE_HOME", str(Path.cwd()))  # as on another computer


def test_a_shield_under_which_the_machine_crashed_in_training_is_not_fit():
    plan(crash=150)
    go({"evaluate.episodes": 0, "evaluate.max_risk": None})
    shield = load_shield("data/train_online/shield.safetensors")
    assert "crashed under this shield" in shield.agent.objections["shield"]
