"""Logs as machines write them: clocks, headers, separators, dates, vectors and folders."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from saferl_core.api import SaferlError, read_transitions
from saferl_core.datasets.past import with_past
from saferl_core.importers.mixing import Mixture, Needs
from saferl_core.safety.twin.kinds import new_twin
from tests.harness import cli, settle, toy
from tests.logs import written

FLAGS = ("--obs", "depth", "--action", "valve", "--time-column", "t")
HEAD = "t,depth,valve\n"


def rows(times, first=0, form="{t},{depth},1"):
    return "".join(form.format(t=t, depth=first + n) + "\n" for n, t in enumerate(times))


def imported(tmp_path, content, *flags):
    path = content if hasattr(content, "exists") else written(tmp_path / "log", content)
    said = cli("import", path, *(flags or FLAGS), "--out", tmp_path / "out.parquet")
    return read_transitions(tmp_path / "out.parquet"), said


def runs(steps):
    """Each episode's readings."""
    found = [steps[steps.episode == episode] for episode in np.unique(steps.episode)]
    return [[*run.obs[:, 0].tolist(), run.next_obs[-1, 0].item()] for run in found]


TWO_RUNS, ONE_RUN = [[0, 1, 2, 3], [10, 11, 12, 13]], [[0, 1, 2, 3]]
CLOCK = ("23:59:40", "23:59:50")
LOGS = {
    "a restarted clock": (HEAD + rows(range(4)) + rows(range(4), 10), TWO_RUNS),
    "a clock that restarts late": (HEAD + rows(range(4)) + rows(np.arange(4) + 0.4, 10), TWO_RUNS),
    "a row out of place": (HEAD + "0,0,1\n2,2,1\n1,1,1\n3,3,1\n", ONE_RUN),
    "a header twice": (HEAD + rows(range(4)) + HEAD + rows(range(40, 44), 10), TWO_RUNS),
    "a header on each page": (HEAD + rows(range(2)) + HEAD + rows(range(2, 4), 2), ONE_RUN),
    "a rounded clock": (HEAD + rows((np.arange(40) / 75).round(2)), [list(range(40))]),
    "a lost row": (
        HEAD + rows([0, 0.01, 0.02, 0.03]) + rows([0.05, 0.06, 0.07, 0.08], 10),
        TWO_RUNS,
    ),
    "dates": (
        HEAD + rows(f"2025-03-04 0{h}:00:{s}0" for h in (7, 9) for s in range(4)),
        [[0, 1, 2, 3], [4, 5, 6, 7]],
    ),
    "days first": (
        HEAD
        + rows([f"12/03/2025 {t}" for t in CLOCK] + ["13/03/2025 00:00:00", "13/03/2025 00:00:10"]),
        ONE_RUN,
    ),
    "either first, in one day": (HEAD + rows(f"04/03/2025 07:00:{s}0" for s in range(4)), ONE_RUN),
    "a long preamble": (
        "".join(f"gain_{n},{n}\n" for n in range(300)) + HEAD + rows(range(4)),
        ONE_RUN,
    ),
    "names listed in the title": ("Channels,t,depth,valve\n" + HEAD + rows(range(4)), ONE_RUN),
    "an unused last cell left out": (
        "t\tdepth\tvalve\tnote\n" + rows(range(4), form="{t}\t{depth}\t1"),
        ONE_RUN,
    ),
    "spaces": ("# t depth valve\n" + rows(range(4), form="  {t:.3e}   {depth} 1"), ONE_RUN),
    "units": (HEAD + "s,m,1/min\n" + rows(range(4)), ONE_RUN),
    "a column twice": ("t,depth,t,valve\n" + rows(range(4), form="{t},{depth},{t},1"), ONE_RUN),
    "a huge ignored cell": (
        "t,depth,valve,note\n" + rows(range(4), form="{t},{depth},1," + "x" * 200_000),
        ONE_RUN,
    ),
}
REFUSED = {
    "day or the month first": HEAD
    + rows([f"04/03/2025 {t}" for t in CLOCK] + ["05/03/2025 00:00:00"]),
    "line 3: 'soon' is not a date": HEAD + rows(["2025-03-04 07:00", "soon"]),
    "2 columns named 't' that differ": "t,depth,t,valve\n" + rows(range(4), form="{t},{depth},9,1"),
    "line 3 has over 3 cells": HEAD + "0,0,1\n1,1,5,1\n2,2,1\n",
    "line 2 has over 3 cells": HEAD + "0,0,0,5,1,0\n1,0,1,5,1,0\n",
    "Add --hold": HEAD + "0,0,1\n1,,1\n",
    "line 1 is over": "x" * 5_000_000,
}


def for_logs(tmp_path, **env):
    values = {"env.id": "logs", "sample.files": str(tmp_path / "out.parquet")}
    values |= {"env.limits": {"deep": {"entry": 0, "high": 9}}, "env.action_bounds": [[0, 9]] * 2}
    task = settle(values | {f"env.{key}": value for key, value in env.items()})[1]
    with Mixture(task, tmp_path / "out.parquet", Needs(), tmp_path / "scratch") as files:
        return files.load(None)


@pytest.mark.parametrize("kind", LOGS)
def test_a_log_is_read_as_it_was_meant(tmp_path, kind):
    content, expected = LOGS[kind]
    assert runs(imported(tmp_path, content)[0]) == expected


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, message):
    with pytest.raises(SaferlError, match=message):
        imported(tmp_path, REFUSED[message])


@pytest.mark.parametrize("flag", [(), ("--no-header",)])
def test_columns_without_names_go_by_position_and_lose_no_row(tmp_path, flag):
    content = "7,30,0\n8,30,1\n9,2,1\n10,30,3\n"
    steps, _ = imported(tmp_path, content, "--obs", "2", "--action", "1", *flag)
    assert runs(steps) == [[0, 1, 1, 3]] and steps.action[:, 0].tolist() == [30, 30, 2]


def test_a_folder_is_one_data_set_in_which_a_copy_counts_once(tmp_path):
    (folder := tmp_path / "dives").mkdir()
    for name, first in (("a.csv", 0), ("b.csv", 10), ("copy of b.csv", 10)):
        written(folder / name, HEAD + "s,m,%\n" + rows([0, 0.5, 1, 1.5], first))
    steps, said = imported(tmp_path, folder)
    assert runs(steps) == TWO_RUNS
    for understood in (
        "episodes: 2",
        "rows: 6",
        "period: 0.5",
        "rows of units were dropped",
        "depth: from 0 to 13",
    ):
        assert understood in said
    written(folder / "c.csv", HEAD + rows(range(4), 20))
    with pytest.raises(SaferlError, match=r"c\.csv has other columns or another period"):
        imported(tmp_path, folder)


@pytest.mark.parametrize(
    ("flags", "expected"), [((), [0, 1, 2, 3]), (("--period", "0.5"), [0, 0, 1, 1, 2, 2, 3])]
)
def test_empty_cells_hold_their_last_value_on_request(tmp_path, flags, expected):
    content = HEAD + "".join(f"{n},{n},\n{n}.01,,{n + 5}\n" for n in range(4))
    steps, _ = imported(tmp_path, content, *FLAGS, "--hold", *flags)
    assert runs(steps) == [expected] and (steps.action == steps.obs + 5).all()


def test_resampling_keeps_a_violation_between_two_steps_and_invents_no_pause(tmp_path):
    lines = [f"{t},{t},1,{int(t == 3)}\n" for t in [*range(21), *range(900, 905)]]
    flags = (*FLAGS, "--period", "2", "--cost-column", "cost")
    steps, _ = imported(tmp_path, "t,depth,valve,cost\n" + "".join(lines), *flags)
    assert runs(steps) == [list(range(0, 21, 2)), [900, 902, 904]]
    assert steps.obs[steps.violated].tolist() == [[2]]


def test_vectors_in_cells_commas_in_names_and_every_ignored_column(tmp_path):
    spare = [f"spare_{letter}x" for letter in "abcdefghijklmnopqrstuvwxy"]
    content = ",".join(['place,"valve, asked"', *spare]) + "\n"
    content += "".join(f'"[{n}.5, {-n}]",{n}' + ",0" * 25 + "\n" for n in range(3))
    steps, said = imported(tmp_path, content, "--obs", "place", "--action", "valve, asked")
    assert steps.obs.tolist() == [[0.5, 0], [1.5, -1]] and steps.action.tolist() == [[0], [1]]
    assert "25 fields were ignored" in said and "spare_yx" in said


def test_readings_and_actions_are_matched_by_name_in_any_case_or_refused(tmp_path):
    imported(
        tmp_path,
        "Air,Coil,aft,fore\n1,2,3,4\n5,6,7,8\n",
        "--obs",
        "Air,Coil",
        "--action",
        "aft,fore",
    )
    steps = for_logs(tmp_path, names=["coil", "air"], action_names=["fore", "aft"])
    assert (steps.obs.tolist(), steps.action.tolist()) == ([[2, 1]], [[4, 3]])
    for key in ("names", "action_names"):
        with pytest.raises(SaferlError, match="Make their names agree"):
            for_logs(tmp_path, **{key: ["one", "other"]})


def test_a_vector_column_has_an_entry_for_each_value(tmp_path):
    pq.write_table(
        pa.table({"pose": [[1, 2, 3], [4, 5, 6]], "cmd": [[0, 1]] * 2}), tmp_path / "log"
    )
    imported(tmp_path, tmp_path / "log", "--obs", "pose", "--action", "cmd")
    assert for_logs(tmp_path).obs.tolist() == [[1, 2, 3]]


def test_a_lone_done_terminates_at_a_crash_whose_row_never_teaches_the_twin(tmp_path):
    lines = [f"{n},{-n},0.5,1,{int(n == 3)},{int(n in (3, 7))}\n" for n in range(8)]
    path = written(tmp_path / "log", "obs_0,obs_1,action_0,reward,cost,done\n" + "".join(lines))
    cli("import", path, "--out", tmp_path / "out.parquet")
    steps = read_transitions(tmp_path / "out.parquet")
    assert steps.obs[steps.terminated].tolist() == [[3, -3]] and steps.truncated[-1]
    task = settle(toy("Cart") | {"env.bounds": [[0, None, 99]]})[1]
    taught = new_twin(task, steps, 4).teachable(with_past(task, steps))
    assert (taught.next_obs - taught.obs).tolist() == [[1, -1]] * 6


def test_an_import_replaces_only_an_import(tmp_path):
    imported(tmp_path, HEAD + rows(range(3)))
    assert runs(imported(tmp_path, HEAD + rows(range(4)))[0]) == ONE_RUN
    pq.write_table(pa.table({"raw": [1]}), tmp_path / "out.parquet")
    with pytest.raises(SaferlError, match="saferl import did not write it"):
        imported(tmp_path, HEAD + rows(range(4)))
    assert pq.read_table(tmp_path / "out.parquet").column_names == ["raw"]
