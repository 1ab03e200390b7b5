"""A failed sensor stops the machine before any certificate, and a sound one never does."""

import numpy as np
import pytest

from benchmarks import sensors
from saferl_core.api import SaferlError, read_transitions
from saferl_core.datasets.wraps import unstated_wraps
from saferl_core.safety.twin.refits import Refits
from tests.harness import ROOT
from tests.mock import EVALUATION, TRAINING, edit_the_task, events, go, ours, plan, steps

pytestmark = pytest.mark.usefixtures("in_a_rig")


@pytest.mark.parametrize(
    ("fault", "step", "message"),
    [
        ("freeze", 5, "place and speed are frozen"),
        ("jump", TRAINING + 5, r"sensor place jumped by (1|0\.9)"),
        pytest.param("freeze", EVALUATION + 3, "sensor place is frozen", marks=pytest.mark.slow),
    ],
)
def test_a_failed_sensor_stops_the_machine_is_named_and_loses_one_step(fault, step, message):
    plan(**{fault: step})
    with pytest.raises(SaferlError, match=f"{message}.*was stopped"):
        go()
    assert events()[-2:] == ["stop", "close"] and steps() <= step + 3
    assert (ours().violations, ours().lost_steps) == (0, 1)


def test_a_coarse_and_noisy_sensor_that_freezes_in_evaluation_gets_no_certificate():
    edit_the_task("0.1, 1.0, 0.002", "0.1, 1.0, 0.02")
    edit_the_task('if fault == "freeze" else', f"if self.steps > {EVALUATION} else")
    plan("coarse")
    with pytest.raises(SaferlError, match="is frozen"):
        go({"evaluate.episodes": 30})
    assert steps() < EVALUATION + 15 * 15


@pytest.mark.parametrize("kind", [*sensors.FREEZES, *sensors.SOUND])
def test_only_a_frozen_one_raises_an_alarm(kind):
    alarm = sensors.first_alarm(kind, seed=0)
    assert "is frozen" in alarm if kind in sensors.FREEZES else alarm is None


def test_a_wrap_is_told_from_a_set_point_that_jumps():
    angle = (np.arange(100) * 0.3 + np.pi) % (2 * np.pi) - np.pi
    rows = np.column_stack([angle, np.arange(100) * 7 % 360, np.arange(100) // 30 * 170 % 360])
    assert unstated_wraps(rows[:-1], rows[1:], np.zeros(3)) == {0: 6.2832, 1: 360}


def test_a_limit_on_an_entry_that_never_moves_names_the_dead_sensor():
    edit_the_task("obs = self.state.copy()", "obs = self.state * [0, 1]")
    with pytest.raises(SaferlError, match=r"sensor place reads -?0 in all the first data"):
        go()


def test_a_surprise_hands_over_to_recovery_and_the_twin_learns_before_the_next_episode(monkeypatch):
    edit_the_task("STEP * action[0]", "STEP * action[0] - 0.3 * (fault == 'gust')")
    plan(gust=TRAINING + 20)
    begun, go_on = [], Refits._go_on
    monkeypatch.setattr(
        Refits, "_go_on", lambda r, rows: (begun.append(r.begun_at), go_on(r, rows))[1]
    )
    go({"shield.threshold": 1.0, "evaluate.episodes": 0, "evaluate.max_risk": None})
    replay = read_transitions("data/train_online/replay.parquet")
    assert np.flatnonzero(replay.intervened).tolist() == list(range(21, 30)) and begun == [30]


def test_a_slow_sensor_may_pause_in_faster_motion_than_it_has_seen():
    assert sensors.first_alarm("every fourth", seed=9) is None


@pytest.mark.slow
def test_encoders_that_come_to_rest_after_a_dither_raise_no_alarm(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert sensors.alarms_of(sensors.ENCODERS, seed=0)[1] == []
