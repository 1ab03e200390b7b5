"""A real machine's one owner: its stop, books, sensors, lock and certificates."""

import csv
import json
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import faults
from saferl_core.api import Decision, SaferlError, read_transitions, run
from saferl_core.common.errors import Stopped
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.factory import make_envs
from saferl_core.envs.machine import books as bookkeeping
from saferl_core.envs.machine import clock
from saferl_core.envs.machine.books import Books, count_pages
from saferl_core.envs.machine.sensors import SensorCheck
from saferl_core.evaluation.statistics import upper_bound
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose
from saferl_core.safety.twin.refits import Refits
from saferl_core.training.on_machine import MachineTraining
from tests.harness import settle, slow, table, toy
from tests.test_importers import cli

TRAINING, EVALUATION = 135, 195  # the machine's step at which each begins
STRICT = {"runtime.max_violations": 1}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch, no_plots):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    faults.make_project(tmp_path)


def go(values=None, folder="."):
    return run(with_values({}, faults.PARAMS | (values or {})), folder)


def plan(**at):
    Path("faults.json").write_text(json.dumps({str(step): kind for kind, step in at.items()}))


def events():
    return Path("books").read_text().splitlines()


def steps():
    return sum(event.startswith("step") for event in events())


def ours(name=None):
    return count_pages(Books(Workspace.at(Path()), name).pages())


def rig(**env):
    params, task = settle(faults.PARAMS | {f"env.{key}": value for key, value in env.items()})
    return make_envs(task, params.env, 1)


def drive(machine, steps, decide=lambda view: None):
    def idle(view):
        decide(view)
        return Decision(np.zeros((1, 1)))

    collector = Collector(machine, 0, Purpose.SAMPLING)
    return Transitions.concatenate([collector.step(idle) for _ in range(steps)])


def test_three_crashes_in_evaluation_outlast_a_raised_allowance_and_an_edit(capsys):
    Path("faults.json").write_text(json.dumps({EVALUATION + n: "crash" for n in (2, 4, 6)}))
    with pytest.raises(SaferlError, match="has had 3 violations"):
        go({"runtime.max_violations": 3})
    with pytest.raises(SaferlError, match=r"NOT FIT.*--unfit"):
        cli("export")
    for edit in ({}, {"evaluate.stress_episodes": 2, "evaluate.seed": 7}):
        certificate = go(edit)["certificate"]["online"]
        assert certificate["violations"] == 3 and not certificate["passed"]
    assert certificate["episodes"] == 8 and "online: NOT FIT" in capsys.readouterr().out


def test_copies_of_an_episode_count_once_and_the_certificate_tells_what_was_played():
    values = {"env.kwargs": {"starts": 2}, "evaluate.episodes": 8, "evaluate.max_risk": 0.5}
    certificate = go(values)["certificate"]["online"]
    assert (certificate["episodes"], certificate["distinct_episodes"]) == (8, 2)
    assert not certificate["passed"] and certificate["backend"] == "machine"


@pytest.mark.parametrize(("name", "distinct", "longest"), [("Odd", 1, 5), ("Cart", 6, 9)])
def test_a_simulators_certificate_counts_distinct_episodes_of_their_real_length(
    name, distinct, longest
):
    values = toy(name) | {"method": "sac", "online.steps": 8, "online.evaluations": 0}
    values |= {"env.max_episode_steps": 9, "iql.updates": 0, "runtime.tracking": False}
    values |= {"evaluate.episodes": 6, "evaluate.max_risk": 0.5, "evaluate.video_episodes": 0}
    found = run(with_values({}, values), "simulated")["certificate"]["online"]
    assert (found["distinct_episodes"], found["episode_steps"]) == (distinct, longest)
    assert found["backend"] == "gymnasium" and found["passed"] == (distinct > 1)


def test_each_further_look_halves_the_chance_of_error_and_plays_only_the_new_episodes():
    first = go()["certificate"]["online"]
    before, second = steps(), go({"evaluate.episodes": 6})["certificate"]["online"]
    assert steps() - before == 2 * 2 * 15  # of the agent and the controller
    assert first["upper_bound"] == pytest.approx(upper_bound(0, 4, 0.95))
    assert second["upper_bound"] == pytest.approx(upper_bound(0, 6, 0.975))


@pytest.mark.parametrize("fault", ["crash and raise", "crash and nan"])
def test_a_crash_whose_step_fails_is_lost_and_stops_the_run_until_it_is_acknowledged(fault):
    plan(**{fault: 20})
    with pytest.raises((RuntimeError, SaferlError), match=r"tripped|returned nan"):
        go(STRICT)
    assert events()[-2:] == ["stop", "close"] and (ours().steps, ours().lost_steps) == (21, 1)
    with pytest.raises(SaferlError, match="1 steps whose outcome is unknown"):
        go(STRICT)
    report = Path("data/sample_offline/report.html").read_text()
    assert "STOPPED" in report and "<th>place</th>" in report and "<td>lost</td>" in report
    assert "0 of runtime.max_violations 1 are left" in cli("machine")
    assert "1 of runtime.max_violations 1 are left" in cli("machine", "--acknowledge")
    assert go(STRICT)["machine"] == {
        "steps": steps(),
        "violations": 0,
        "lost_steps": 1,
        "late_steps": 0,
    }


def test_the_first_crash_stops_the_run_through_any_edit_and_is_in_the_replay():
    plan(crash=TRAINING + 20)
    default = {key: value for key, value in faults.PARAMS.items() if key not in STRICT}
    for edit in ({}, {"online.steps": 61}, {"seed": 1}):
        with pytest.raises(SaferlError, match="has had 1 violations"):
            run(with_values({}, default | edit), ".")
        Path("tasks/rig.py").write_text(Path("tasks/rig.py").read_text() + "# checked\n")
    assert steps() == TRAINING + 21
    assert go()["total"]["violations"] == 1
    assert read_transitions("data/train_online/replay.parquet").violated.sum() == 1


def test_a_crash_of_an_attempt_that_was_given_up_stays_in_the_total():
    plan(crash=TRAINING + 20)
    with pytest.raises(SaferlError):
        go(STRICT)
    metrics = go({"online.steps": 61})
    assert metrics["total"] == {"steps": TRAINING + 21 + 61, "violations": 1}


def test_the_machine_is_stopped_before_any_learning_and_after_every_episode(monkeypatch):
    learn, last_events = MachineTraining._learn, []
    monkeypatch.setattr(
        MachineTraining, "_learn", lambda job: (last_events.append(events()[-1]), learn(job))
    )
    go({"online.steps": 50})  # so its last episode is cut short
    assert last_events[0] == "open" and set(last_events[1:]) == {"stop"}
    moves = [event for event in events() if event in ("reset", "stop")]
    assert moves == ["reset", "stop"] * (len(moves) // 2)
    (page,) = Path(".saferl/machine").glob("train_online-*.csv")
    row = next(csv.DictReader(page.read_text().splitlines()))
    assert float(row["limit.wall"]) == pytest.approx(float(row["next_obs.place"]))
    assert row["driver"] == "learner" and abs(float(row["time"]) - time.time()) < 600
    assert {"proposed.push", "action.push", "intervened"} <= set(row)


@pytest.mark.parametrize(
    ("fault", "step", "message"),
    [
        ("freeze", EVALUATION + 3, "sensor place is frozen"),
        ("freeze", 5, "place and speed are frozen"),
        ("jump", TRAINING + 5, "sensor place jumped by 1"),
    ],
)
def test_a_failed_sensor_stops_the_machine_is_named_and_loses_one_step(fault, step, message):
    plan(**{fault: step})
    with pytest.raises(SaferlError, match=message):
        go()
    assert events()[-2:] == ["stop", "close"] and steps() <= step + 3
    assert (ours().violations, ours().lost_steps) == (0, 1)
    assert go()["certificate"]["online"]["violations"] == (step > EVALUATION)


def test_rest_a_coarse_encoder_and_a_set_point_raise_no_alarm():
    rng, task = np.random.default_rng(0), settle(toy("Spring") | {"method": "sac"})[1]
    action = rng.uniform(-1, 1, 900) * (np.arange(900) < 700)
    state = np.zeros((901, 3))
    for step in range(900):
        place, speed, wanted = state[step]
        wanted = rng.uniform(0, 50) if step % 50 == 49 else wanted
        state[step + 1] = 0.9 * place + 0.1 * speed, 0.7 * speed + 0.3 * action[step], wanted
    seen = np.float32(np.column_stack([state[:, 0].round(1), state[:, 1:]]))
    rows = table(900, 3, obs=seen[:-1], next_obs=seen[1:], action=action[:, None], step=range(900))
    check = SensorCheck(task, rows[:400], varied=True)
    check.begin(seen[400:401])
    for step in range(400, 900):
        check.expect(rows.action[step : step + 1])
        assert check.fault_in(seen[step + 1 : step + 2]) is None


@pytest.mark.parametrize("signal", ["sigint", "sigterm", "sighup"])
def test_a_signal_lets_the_step_end_then_stops_and_closes(signal):
    plan(**{signal: EVALUATION + 3})
    with pytest.raises(Stopped):
        go()
    assert events()[-3:] == [f"fault {signal}", "stop", "close"] and ours().lost_steps == 0


def test_ctrl_c_in_a_reset_sends_no_further_action():
    with rig() as machine:
        drive(machine, 3)
    Path("faults.json").write_text('{"reset": "sigint"}')
    with pytest.raises(Stopped):
        go()
    assert events()[-3:] == ["reset", "stop", "close"]


def test_a_second_run_is_refused_before_it_opens_the_machine_or_touches_data():
    named, refusals = {"env.machine": "bench-2"}, []

    def second_runs():
        for folder in ("elsewhere", "."):
            try:
                go(named | {"seed": 1}, folder)
            except SaferlError as error:
                refusals.append(str(error))

    def interrupted(job, play=MachineTraining._play_an_episode):
        if not refusals:
            before = events()
            (other := threading.Thread(target=second_runs)).start()
            other.join()
            assert events() == before and Path("data/sample_offline/transitions.parquet").exists()
        play(job)

    with rig() as unnamed:
        drive(unnamed, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MachineTraining, "_play_an_episode", interrupted)
        metrics = go(named)
    assert "driving the machine" in refusals[0] and "already running" in refusals[1]
    assert metrics["machine"]["steps"] == steps() and list(Path("state").rglob("*.csv"))


@pytest.mark.parametrize("where", ["step", "controller", "thread"])
def test_a_hang_stops_the_machine_wherever_it_is_and_whatever_the_driver_catches(where):
    plan(hang=3)
    if where == "controller":
        Path("controller-hangs").touch()
    errors = []

    def attempt():
        with pytest.raises(SaferlError, match=r"took over 0.2 seconds") as caught:
            go({"env.step_seconds": 0.2})
        errors.append(caught)

    if where == "thread":
        (thread := threading.Thread(target=attempt)).start()
        thread.join()
    else:
        attempt()
    assert errors and events()[-2:] == ["stop", "close"] and "swallowed" not in events()
    assert ours().lost_steps == (where != "controller")


def test_our_own_slowness_raises_no_alarm():
    with rig(step_seconds=0.2) as machine:
        assert len(drive(machine, 2, lambda view: time.sleep(0.3))) == 2


@pytest.mark.slow
def test_only_a_change_that_could_change_the_steps_drives_again_and_undoing_it_does_not(capsys):
    first, driven, task = go(), steps(), Path("tasks/rig.py")
    Path("tasks/notes.py").write_text("NEXT = 'oil the rail'")
    task.write_text(original := task.read_text() + "# checked\n")
    assert go({"env.step_seconds": 9.0, "env.safe_action": [-0.5]}) == first and steps() == driven
    task.write_text(original.replace("1.5 * obs[1]", "1.6 * obs[1]"))
    go()
    assert (
        "starts over, as tasks/rig.py changed. That costs up to 135 steps"
        in capsys.readouterr().out
    )
    task.write_text(original)
    assert go()["online"] == first["online"] and steps() == 2 * driven
    assert (
        go({"env.window": 1, "online.steps": 0, "evaluate.episodes": 0, "evaluate.max_risk": None})[
            "total"
        ]["steps"]
        == 135
    )
    assert steps() == 2 * driven


def test_a_crash_whose_row_the_disk_has_no_room_for_counts_as_lost(monkeypatch):
    write = bookkeeping.Page._write

    def full(page, text):
        if text.endswith(("violation\n", "lost\n")):
            write(page, text[:3])
            raise OSError("No space left on device")
        write(page, text)

    plan(crash=20)
    monkeypatch.setattr(bookkeeping.Page, "_write", full)
    with pytest.raises(OSError, match="No space"):
        go()
    assert events()[-2:] == ["stop", "close"] and (ours().steps, ours().faults) == (21, 1)


def test_the_books_teach_a_shield_without_their_lost_steps():
    plan(nan=100)
    with pytest.raises(SaferlError):
        go()
    shutil.copytree(".saferl/machine", "logs")
    assert "rows: 100" in cli("import", "logs", "--out", "logs.parquet")


def test_a_surprise_hands_over_to_recovery_and_the_twin_learns_before_the_next_episode(monkeypatch):
    Path("tasks/rig.py").write_text(
        Path("tasks/rig.py")
        .read_text()
        .replace("STEP * action[0]", "STEP * action[0] - 0.3 * (fault == 'gust')")
    )
    plan(gust=TRAINING + 20)
    begun, go_on = [], Refits._go_on
    monkeypatch.setattr(
        Refits, "_go_on", lambda r, rows: (begun.append(r.begun_at), go_on(r, rows))[1]
    )
    go({"shield.threshold": 1.0})
    replay = read_transitions("data/train_online/replay.parquet")
    assert np.flatnonzero(replay.intervened).tolist() == list(range(21, 30)) and begun == [30]


def test_three_late_steps_end_an_episode_and_are_counted(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("saferl_core.envs.machine.clock.time", type("Fake", (), {
        "monotonic": staticmethod(lambda: now.__setitem__(0, now[0] + 1e-4) or now[0]),
        "sleep": staticmethod(lambda seconds: now.__setitem__(0, now[0] + seconds)),
    }))  # fmt: skip
    sent, tick = [], clock.Clock.tick
    monkeypatch.setattr(clock.Clock, "tick", lambda *given: sent.append(now[0]) or tick(*given))

    def policy(view):
        now[0] += 0.3 if view.step[0] >= 6 else 0.01

    Path("tasks/rig.py").write_text(
        Path("tasks/rig.py").read_text() + "\nCart.read = lambda self: self.state.copy()\n"
    )
    with rig(period=0.1) as machine:
        rows = drive(machine, 9, policy)
    np.testing.assert_allclose(np.diff(sent[:6]), 0.1, atol=1e-3)  # however long a decision took
    assert len(rows) == 9 and rows.truncated[-1] and ours().late_steps == 3
    assert events()[-2:] == ["stop", "close"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (toy("Cart") | {"env.real": True, "env.controller": None}, "has no stop.*def stop"),
        (toy("Cart") | {"env.controller": "tests.toys:park"}, "may be hardware or a simulator"),
        ({"env.limits": {}, "env.bounds": [[0, 0.9, 2]]}, "starts with place at"),
        ({"env.period": 0}, "env.period cannot be 0"),
        ({"env.machine": "../other"}, "env.machine cannot be"),
    ],
)
def test_a_machine_that_is_not_described_well_takes_no_step(values, message):
    Path("books").touch()
    with pytest.raises(SaferlError, match=message.replace(".*", r"[\s\S]*")):
        go(values)
    assert steps() == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", [0, *slow(1, 2)])
def test_mixed_faults_edits_and_kills_break_no_promise(tmp_path, seed):
    broken, met = faults.scenario(seed, tmp_path)
    assert met and not broken


def test_a_reading_is_taken_ahead_of_its_action_by_what_a_decision_takes(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(clock, "_wait_until", lambda when, _: now.insert(0, max(when, now[0])))
    timer, sent = clock.Clock(0.02), []
    timer.tick(overran=False)
    for _ in range(5):
        timer.wait_to_read(bool)
        now[0] += 0.003
        timer.wait_to_send(bool)
        sent.append(now[0])
        assert not timer.tick(overran=False)
    assert sent[2:] == pytest.approx([100.06, 100.08, 100.1])
