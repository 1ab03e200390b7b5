"""No step and no crash leaves a machine's step log, and nothing drives it unasked."""

import csv
import os
import shutil
import threading
import time
from pathlib import Path

import pytest

from benchmarks import faults
from saferl_core.api import SaferlError, read_transitions, run
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.hardware import log_file
from saferl_core.hardware.step_log import StepLog
from saferl_core.hardware.trials import Trials
from saferl_core.jobs import driving
from saferl_core.training.on_machine import MachineTraining
from tests.harness import cli, settle
from tests.mock import STRICT, TRAINING, drive, edit_the_task, events, go, ours, plan, rig, steps

pytestmark = pytest.mark.usefixtures("in_a_rig")


def crash(**env):
    plan(crash=3)
    with rig(**env) as machine:
        drive(machine, 4)
    plan()


def faults_seen_from(folder, **env):
    params, task = settle(faults.PARAMS | {f"env.{key}": value for key, value in env.items()})
    return StepLog(Workspace.at(Path(folder)), params.env, task).outstanding().faults


def test_a_crash_follows_the_machine_to_any_folder_and_through_any_rename():
    crash()
    shutil.copy("tasks/rig.py", "tasks/bench.py")
    renamed = {"id": "bench:Cart", "controller": "bench:park"}
    wider = {"limits": {"wall": {"entry": "place", "high": 2}}}
    for changes in ({}, {"machine": "left"}, renamed, wider):
        assert faults_seen_from("elsewhere", **changes) == faults_seen_from(".", **changes) == 1
    assert faults_seen_from(".", **renamed | wider) == 1
    shutil.rmtree(".saferl")  # as git clean does
    with pytest.raises(SaferlError, match="has had 1 violations"):
        go(STRICT, "elsewhere")
    assert steps() == 4


def test_a_name_may_be_changed_or_undone_and_only_another_name_elsewhere_is_another_machine():
    crash(machine="left")
    assert faults_seen_from(".") == faults_seen_from(".", machine="right") == 1
    assert faults_seen_from("elsewhere") == faults_seen_from("elsewhere", machine="left") == 1
    assert faults_seen_from("elsewhere", machine="right") == 0


def test_a_named_machines_step_log_of_format_3_are_found_without_the_name():
    crash(machine="left")
    (folder,) = faults.step_log().folders
    (folder / ".card.json").unlink()
    Path(".saferl/machine").unlink()
    assert faults_seen_from(".") == 1


@pytest.mark.parametrize("fault", ["crash and raise", "crash and nan"])
def test_a_crash_whose_step_fails_is_lost_and_bars_the_machine_until_it_is_acknowledged(fault):
    plan(**{fault: 20})
    with pytest.raises(SaferlError, match=r"tripped|returned nan"):
        go(STRICT)
    assert events()[-2:] == ["stop", "close"] and (ours().steps, ours().lost_steps) == (21, 1)
    with pytest.raises(SaferlError, match="1 steps whose outcome is unknown"):
        go(STRICT)
    report = Path("data/sample_offline/report.html").read_text()
    assert "UNFINISHED" in report and "<th>place</th>" in report and "<td>lost</td>" in report
    assert "0 of runtime.max_violations 1 are left" in cli("machine")
    assert "1 of runtime.max_violations 1 are left" in cli("machine", "--acknowledge")
    if "nan" in fault:
        expected = {"violations": 0, "lost_steps": 1, "late_steps": 0}
        assert go(STRICT)["machine"] == {"steps": steps(), **expected}


@pytest.mark.guard
def test_the_first_crash_ends_the_run_through_any_edit_and_stays_in_the_total():
    plan(crash=TRAINING + 20)
    default = {key: value for key, value in faults.PARAMS.items() if key not in STRICT}
    for edit in ({}, {"online.steps": 61}, {"seed": 1}):
        with pytest.raises(SaferlError, match="has had 1 violations"):
            run(with_values({}, default | edit), ".")
        edit_the_task(None, "# checked\n")
    assert steps() == TRAINING + 21
    assert go()["total"]["violations"] == 1
    assert read_transitions("data/train_online/replay.parquet").violated.sum() == 1


@pytest.mark.slow
def test_a_crash_of_an_attempt_that_was_given_up_stays_in_the_total():
    plan(crash=TRAINING + 20)
    with pytest.raises(SaferlError):
        go(STRICT)
    assert go({"online.steps": 61})["total"] == {"steps": TRAINING + 21 + 61, "violations": 1}


@pytest.mark.guard
def test_it_is_stopped_before_any_learning_and_a_second_run_is_refused_meanwhile(monkeypatch):
    learn, last_events, refusals = MachineTraining._learn, [], []

    def second_runs():
        for folder in ("elsewhere", "."):
            with pytest.raises(SaferlError) as caught:
                go({"seed": 1}, folder)
            refusals.append(str(caught.value))

    def watched(job):
        last_events.append((before := events())[-1])
        if not refusals:
            (other := threading.Thread(target=second_runs)).start()
            other.join()
            assert events() == before and Path("data/sample_offline/transitions.parquet").exists()
        learn(job)

    monkeypatch.setattr(MachineTraining, "_learn", watched)
    go({"online.steps": 50})  # so its last episode is cut short
    assert "driving the machine" in refusals[0] and "already running" in refusals[1]
    assert last_events[0] == "open" and set(last_events[1:]) == {"stop"}
    moves = [event for event in events() if event in ("reset", "stop")]
    assert moves == ["reset", "stop"] * (len(moves) // 2)
    (file,) = Path(".saferl/machine").glob("train_online-*.csv")
    row = next(csv.DictReader(file.read_text().splitlines()))
    assert float(row["limit.wall"]) == pytest.approx(float(row["next_obs.place"]))
    assert row["driver"] == "learner" and abs(float(row["time"]) - time.time()) < 600
    assert {"proposed.push", "action.push", "intervened"} <= set(row)


@pytest.mark.guard
def test_only_a_change_that_could_change_the_steps_drives_again_and_undoing_it_does_not(capsys):
    edit_the_task("STEP, WALL, TICK = 0.1,", "STEP = json.loads(SIDE.read_text())\nWALL, TICK =")
    edit_the_task("import psutil\n", 'import psutil\nSIDE = Path(__file__).with_suffix(".json")\n')
    (side := Path("tasks/rig.json")).write_text("0.1")
    short = {"evaluate.episodes": 1, "online.steps": 30}
    first, driven = go(short), steps()
    Path("tasks/notes.py").write_text("NEXT = 'oil the rail'")
    edit_the_task(None, "# checked\n")
    assert go(short | {"env.step_seconds": 9.0, "env.safe_action": [-0.5]}) == first
    side.write_text("0.09")
    with pytest.raises(SaferlError, match=r"rig\.json has changed since"):
        cli("export", "--unfit")
    go(short)
    said = capsys.readouterr().out
    assert "starts over, as tasks/rig.json changed. That costs up to 135 steps" in said
    side.write_text("0.1")
    assert go(short)["online"] == first["online"] and steps() == 2 * driven
    nothing = {"online.steps": 0, "evaluate.episodes": 0, "evaluate.max_risk": None}
    assert go(nothing | {"env.window": 1, "env.wraps": {"speed": 9}})["total"]["steps"] == 135
    assert steps() == 2 * driven


def test_after_an_upgrade_it_waits_for_consent_which_leaves_the_violation_budget(monkeypatch):
    plan(crash=TRAINING + 5)
    with pytest.raises(SaferlError, match="has had 1 violations"):
        go(STRICT)
    monkeypatch.setattr(driving, "_software", lambda: "a later one")
    with pytest.raises(SaferlError, match="saferl machine --retrain"):
        go()
    assert "0 of runtime.max_violations" not in cli("machine", "--retrain")  # it was raised
    with pytest.raises(SaferlError, match="has had 1 violations"):
        go(STRICT)
    assert steps() == TRAINING + 6


def test_a_crash_whose_row_the_disk_has_no_room_for_counts_as_lost(monkeypatch):
    write = log_file.LogFile._write

    def full(file, text):
        if text.endswith(("violation\n", "lost\n")):
            write(file, text[:3])
            raise OSError("No space left on device")
        write(file, text)

    monkeypatch.setattr(log_file.LogFile, "_write", full)
    with pytest.raises(OSError, match="No space"):
        crash()
    assert events()[-2:] == ["stop", "close"] and (ours().steps, ours().faults) == (4, 1)


def test_a_power_cut_loses_the_open_episode_and_an_empty_file_counts_against_it(monkeypatch):
    on_disk, fsync = {}, os.fsync

    def remember(descriptor):
        fsync(descriptor)
        synced = Path(f"/proc/self/fd/{descriptor}").readlink()
        if synced.is_dir():
            on_disk.update({path: on_disk.get(path, b"") for path in synced.glob(".*.open")})
        elif synced.suffix == ".csv":
            on_disk[synced] = synced.read_bytes()

    monkeypatch.setattr(os, "fsync", remember)
    with rig() as machine:
        drive(machine, 5)
        at_the_cut = dict(on_disk)
    for path, content in at_the_cut.items():
        path.write_bytes(content)
    (folder := faults.step_log().folder).joinpath(".acknowledged.json").touch()
    assert faults.step_log().outstanding() == log_file.Counts(lost_steps=1)
    (folder / ".trials").mkdir()
    (folder / ".trials/agent-conditions-episode-1.json").touch()
    assert Trials([folder], ["agent"]).evidence().failed == 1


def test_step_log_that_a_spreadsheet_saved_again_count_the_same_and_teach_a_shield():
    plan(crash=20, nan=25)
    with pytest.raises(SaferlError, match="returned nan"):
        go()
    before, (file,) = ours(), faults.step_log().files()
    header, *rows = (line.split(",") for line in file.read_text().splitlines())
    rows = [header, *([cell.replace(".", ",") for cell in row] for row in rows), [""] * len(header)]
    with file.open("w", encoding="utf-8-sig", newline="") as opened:
        csv.writer(opened, delimiter=";", quoting=csv.QUOTE_ALL).writerows(rows)
    file.with_stem("evaluate-0-12345678-1").touch()
    file.with_stem("evaluate-0-12345678-2").write_text(",".join(rows[0]) + "\n")
    assert ours() == before == log_file.Counts(26, 1, 1)
    assert "rows: 25" in cli("import", ".saferl/machine", "--out", "logs.parquet")
