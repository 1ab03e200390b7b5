"""The machine stops whatever happens to the learner or the driver, and our words say what is so."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import faults
from saferl_core.api import SaferlError
from saferl_core.common.errors import MayBeMoving, Stopped
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware import rig as line
from saferl_core.hardware.clock import Clock
from saferl_core.hardware.period_check import PeriodCheck
from tests.harness import ROOT, slow, toy
from tests.mock import ENV, as_gymnasium, drive, edit_the_task, events, go, ours, plan, rig, steps

pytestmark = pytest.mark.usefixtures("in_a_rig")
LEARNER = f"""
from saferl_core.rollout.single import make_env
given = {ENV | {"step_seconds": 20}}
env = make_env(given.pop("id"), **given)
env.reset(seed=0)
for _ in range(10):
    env.step([0])
raise ValueError("a fault in the script")
"""


def stopped_last():
    return events()[-2:] == ["stop", "close"]


@pytest.mark.parametrize(("fault", "opened"), [("hang", 2), ("deaf hang", 3)])
def test_a_hang_under_the_drivers_lock_ends_in_a_stop(fault, opened):
    plan("lock", **{fault: 3})
    with pytest.raises(SaferlError, match=r"took over 0.5 seconds.*was stopped"), rig() as machine:
        drive(machine, 9)
    assert stopped_last() and "swallowed" not in events() and events().count("open") == opened
    assert (ours().steps, ours().lost_steps) == (4, 1)


def test_a_lock_that_an_interrupted_step_never_releases_gets_a_new_driver():
    edit_the_task(None, "\nCart.step = lambda self, _: (self.lock.acquire(), time.sleep(30))\n")
    plan("lock")
    with pytest.raises(SaferlError, match=r"took over 0.5.*was stopped"), rig() as machine:
        drive(machine, 1)
    assert events()[-4:] == ["open", "stopping", "stop", "close"]


def test_a_controller_that_hangs_is_interrupted_in_another_thread_too():
    Path("controller-hangs").touch()
    errors = []

    def attempt():
        with pytest.raises(SaferlError, match=r"controller took over 0.5 seconds") as caught:
            go()
        errors.append(caught)

    (thread := threading.Thread(target=attempt)).start()
    thread.join()
    assert errors and stopped_last() and ours().faults == 0


def test_a_learner_that_falls_silent_does_not_hold_its_action():
    with pytest.raises(SaferlError, match=r"next action took over.*was stopped"), rig() as machine:
        drive(machine, 3, lambda view: view.step[0] == 2 and faults.wait_for_the_driver())
    assert stopped_last() and (ours().steps, ours().lost_steps) == (steps(), 1) == (2, 1)


def test_no_signal_cuts_into_a_stop():
    plan("impatient", "lock", sigint=2)
    with pytest.raises(Stopped, match="was stopped"), rig() as machine:
        drive(machine, 9)
    assert events()[-3:] == ["stopping", "stop", "close"] and ours().faults == 0


def test_a_stop_that_raises_is_tried_again(capsys):
    plan("shaky stop")
    with rig() as machine:
        drive(machine, 15)
    assert events()[-4:] == ["stopping", "stopping", "stop", "close"]
    assert "the bus is busy" in capsys.readouterr().err


@pytest.mark.parametrize("trait", ["stop fails", "stop hangs"])
def test_a_machine_that_cannot_be_stopped_is_said_to_be_moving(monkeypatch, capsys, trait):
    monkeypatch.setattr(line, "STOP_SECONDS", 0.6)
    plan(trait)
    with pytest.raises(MayBeMoving, match="MAY BE MOVING") as caught:
        go()
    said = str(caught.value) + capsys.readouterr().out
    said += Path("data/sample_offline/report.html").read_text()
    assert "stopped" not in said.lower() and "stop" not in events() and ours().lost_steps == 1
    assert events().count("open") == 3  # to describe it, to drive it, and only to stop it


@pytest.mark.parametrize("name", ["sigint", "sigterm", "sighup", "sigquit", "sigtstp"])
def test_a_signal_lets_the_step_end_then_stops_and_closes(name):
    plan("lock", **{name: 3})
    with pytest.raises(Stopped, match="was stopped"), rig() as machine:
        drive(machine, 9)
    assert events()[-4:] == [f"fault {name}", "stopping", "stop", "close"]
    assert (ours().steps, ours().faults) == (4, 0)


def test_under_nohup_a_hangup_stays_ignored():
    plan(sighup=3)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with rig() as machine:
            assert len(drive(machine, 9)) == 9
    finally:
        signal.signal(signal.SIGHUP, before)


def test_ctrl_c_interrupts_a_reset_and_no_further_action_is_sent():
    Path("faults.json").write_text('{"reset": "sigint slowly"}')
    with pytest.raises(Stopped), rig() as machine:
        drive(machine, 20)
    assert events()[-4:] == ["reset", "stopping", "stop", "close"] and ours().faults == 0


@pytest.mark.parametrize(("fault", "sent"), [("sigkill", 4), ("driver sigkill", 4), ("", 10)])
def test_a_killed_process_or_a_script_that_raises_leaves_the_machine_stopped(fault, sent):
    plan(**{fault: 3})
    variables = {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", LEARNER]
    done = subprocess.run(command, capture_output=True, env=os.environ | variables)
    faults.wait_for_the_driver()
    assert done.returncode and stopped_last() and (ours().steps, ours().lost_steps) == (sent, 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["sigterm", *slow("sigkill")])
def test_the_end_of_dvc_stops_its_stage(tmp_path, monkeypatch, name):
    faults.init_project(folder := tmp_path / "project", install=False)
    faults.make_project(folder)
    monkeypatch.chdir(folder)
    plan(**{f"dvc {name}": 20})
    assert "The machine was stopped" in faults.attempt_under_dvc(faults.PARAMS)
    assert stopped_last() and steps() == ours().steps <= 30


def test_the_allowed_time_follows_the_period_or_the_first_steps():
    assert EnvSettings(period=0.02).allowed_seconds() == 0.5
    assert EnvSettings(period=30).allowed_seconds() == 150
    assert EnvSettings().allowed_seconds(0.4) == 4
    plan(hang=3)
    with (
        pytest.raises(SaferlError, match=r"took over 0\.5 seconds"),
        rig(period=0.05, step_seconds=None) as machine,
    ):
        drive(machine, 9)


def test_make_env_has_the_checks_and_the_stop_of_a_stage():
    with as_gymnasium(max_action_change=[0.5], step_seconds=20) as env:
        with pytest.raises(SaferlError, match="Another run is driving"):
            as_gymnasium()
        env.reset(seed=0)
        speeds = [env.step([proposed])[0][1] for proposed in (9, 9, 9, 9, -9)]
        np.testing.assert_allclose(np.diff(speeds, prepend=0) * 10, [0.5, 1, 1, 1, 0.5], atol=1e-4)
        with pytest.raises(SaferlError, match="nan as action entry 0"):
            env.step([np.nan])
        assert events()[-1] == "stop" and steps() == 5
        with pytest.raises(SaferlError, match="Call reset"):
            env.step([0])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (toy("Cart") | {"env.real": True, "env.controller": None}, "has no stop.*def stop"),
        (toy("Cart") | {"env.period": 0.1, "env.controller": None}, "period is for hardware"),
        (toy("Cart") | {"env.machine": "a", "env.controller": None}, "machine is for hardware"),
        (toy("Cart") | {"env.controller": "tests.toys:park"}, "may be hardware or a simulator"),
        ({"env.limits": {}, "env.bounds": [[0, 0.9, 2]]}, "starts with place at"),
        ({"env.period": 0}, "env.period cannot be 0"),
        ({"env.period": 1}, "must be longer than env.period"),
        ({"env.wraps": {"plase": 1}}, "Did you mean place"),
        ({"env.machine": "../other"}, "env.machine cannot be"),
    ],
)
def test_a_machine_that_is_not_described_well_takes_no_step(values, message):
    Path("record").touch()
    with pytest.raises(SaferlError, match=message.replace(".*", r"[\s\S]*")):
        go(values)
    assert steps() == 0


def test_three_late_steps_end_an_episode_and_are_counted():
    edit_the_task(None, "\nCart.read = Cart.sense\n")
    with rig(period=0.2, step_seconds=20) as machine:
        rows = drive(machine, 5, lambda view: time.sleep(0.8 * (view.step[0] >= 2)))
        assert machine.cut_short
    assert rows.truncated[-1] and ours().late_steps == 3 and stopped_last()


def test_the_clock_reads_ahead_by_what_a_decision_takes_and_never_drifts():
    clock, sent = Clock(0.02), []
    clock.restart(now := 100.0)
    for _ in range(5):
        clock.decided(now := now + 0.003)
        sent.append(now := max(now, clock.due))
        assert not clock.tick(now, None)
        clock.read_at = now = clock.time_to_read
    assert sent == pytest.approx(100.003 + 0.02 * np.arange(5))
    assert clock.due - clock.time_to_read == pytest.approx(0.003 + 0.004)  # and a handover


@pytest.mark.parametrize(
    ("seconds", "waited", "tempo", "refused"),
    [
        (0.03, 0.03, 1, True),
        (0.03, 0.01, 3, True),
        (0.03, 0.01, 1, False),
        (0.01, 0.01, 3, False),
    ],
    ids=["it waits longer", "its readings follow", "a simulator", "the same"],
)
def test_another_period_than_the_first_datas(tmp_path, seconds, waited, tempo, refused):
    def timed(seconds, waited, sets_it):
        period_check = PeriodCheck(tmp_path / "pace", sets_it)
        for _ in range(20):
            period_check.add(seconds, waited)
        period_check.keep()
        return period_check

    timed(0.01, 0.01, sets_it=True)
    later = timed(seconds, waited, sets_it=False)
    if refused:
        with pytest.raises(SaferlError, match=r"30 ms here, and took 10 ms.*env\.period"):
            later.require_the_first_datas(tempo)
    else:
        assert later.is_due and later.require_the_first_datas(tempo) is None


def test_a_stage_at_another_period_is_refused():
    edit_the_task("self.steps += 1", "self.steps += 1; time.sleep(0.05 * (self.steps > 135))")
    with pytest.raises(SaferlError, match=r"in the first data.*env\.period"):
        go()
    assert stopped_last() and ours().faults == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", slow(0, 1, 2))
def test_mixed_faults_edits_and_kills_break_no_promise(tmp_path, seed):
    broken, met, _ = faults.scenario(seed, tmp_path)
    assert met and not broken
