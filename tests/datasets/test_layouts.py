"""Logs as they lie on disks: other formats, a file or a row for each signal, and odd clocks."""

import datetime as dt
import decimal
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from saferl_core.api import SaferlError, read_transitions
from saferl_core.datasets.parquet import read_header
from saferl_core.importers import source, workbook
from saferl_core.importers.mixing import Mixture, Needs
from tests.harness import cli, settle

NAMED = "--obs depth --action valve"
TIMED = f"{NAMED} --time-column t"
DEPTHS = [1.5, 2.5, 3.5, 4.5]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(name, content):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(content)
    return name


def timed(times):
    return text("log", "t,depth,valve\n" + "".join(f"{t},{n},1\n" for n, t in enumerate(times)))


def imported(path, flags=TIMED, out="out.parquet"):
    said = cli("import", path, *flags.split(), "--out", out)
    return read_transitions(out), read_header(Path(out)), said


def refused(path, words, flags=TIMED):
    with pytest.raises(SaferlError, match=words) as caught:
        imported(path, flags)
    assert str(path) in str(caught.value) and not Path("out.parquet").exists()


def depths(steps):
    return [*steps.obs[:, 0].tolist(), steps.next_obs[-1, 0].item()]


def book(**sheets):
    made = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    made.save("log.xlsx")
    return "log.xlsx"


def sheet(times):
    rows = [[t, depth, 1] for t, depth in zip(times, DEPTHS, strict=True)]
    return [["Tank 3"], [], ["T", "Depth", "Valve"], ["s", "m", "%", None, "a remark"], *rows]


def mat(**variables):
    scipy.io.savemat("log.mat", variables, do_compression=True)
    return "log.mat"


def parquet(times):
    pq.write_table(pa.table({"t": times, "depth": DEPTHS, "valve": [1] * 4}), "log.parquet")
    return "log.parquet"


def lerobot(frames=8):
    names = {"observation.state": {"names": ["lift", "grip"]}}
    text("arm/.keep", "")
    text("arm/meta/info.json", json.dumps({"total_frames": frames, "features": names}))
    text("arm/data/.keep", "")
    for n in range(2):
        state = [[depth, n] for depth in DEPTHS]
        columns = {"observation.state": state, "action": [[0.5]] * 4, "episode_index": [n] * 4}
        table = pa.table(columns | {"timestamp": np.arange(4, dtype="f") / 2})
        pq.write_table(table, f"arm/data/episode_{n}.parquet")
    return "arm"


def d3rlpy():
    with h5py.File("log.h5", "w") as file:
        file["num_episodes"] = 2
        for n in range(2):
            file[f"observations_{n}"], file[f"terminated_{n}"] = np.c_[DEPTHS], n == 1
            file[f"actions_{n}"] = file[f"rewards_{n}"] = np.ones((4, 1))
    return "log.h5"


HALVES, NOON = np.arange(4) / 2, dt.datetime(2025, 3, 4, 12)
SPANS = [dt.timedelta(seconds=t) for t in HALVES]
SAME_LOG = {
    "a workbook": lambda: book(notes=[["by", "night shift"]], run=sheet(HALVES)),
    "its dates": lambda: book(run=sheet([NOON + t for t in SPANS])),
    "its times": lambda: book(run=sheet([(NOON + t).time() for t in SPANS])),
    "its durations": lambda: book(run=sheet(SPANS)),
    "MATLAB's rows": lambda: mat(t=HALVES, depth=DEPTHS, valve=np.ones(4), gain=np.eye(2), by="x"),
    "a duration": lambda: parquet(pa.array(SPANS, pa.duration("us"))),
    "a decimal": lambda: parquet([decimal.Decimal(f"{t:.2f}") for t in HALVES]),
    "quoted lines": lambda: text(
        "log",
        '"t,""depth"",valve";\n' + "".join(f'"{n / 2},{d},1";\n' for n, d in enumerate(DEPTHS)),
    ),
}


@pytest.mark.parametrize("kind", SAME_LOG)
def test_each_format_gives_the_same_steps(kind):
    steps, header, _ = imported(SAME_LOG[kind]())
    assert depths(steps) == DEPTHS and header.period == pytest.approx(0.5)


def test_matlabs_structs_and_matrices():
    run = {"t": HALVES, "x": np.array([DEPTHS, HALVES]), "u": np.ones((4, 1))}
    steps, _, _ = imported(mat(run=run), "--obs run.x --action run.u --time-column run.t")
    assert steps.obs.tolist() == np.c_[DEPTHS, HALVES][:3].tolist()
    assert depths(imported(mat(all=np.c_[HALVES, DEPTHS]), "--obs 1 --action 0")[0]) == DEPTHS


def test_a_lerobot_folder_needs_no_flags():
    steps, header, _ = imported(lerobot(), "")
    assert steps.episode.tolist() == [0, 0, 0, 1, 1, 1] and depths(steps[3:]) == DEPTHS
    assert (header.parts, header.period) == ((("lift", 1), ("grip", 1)), 0.5)


def test_d3rlpys_episodes_keep_their_ends():
    steps, _, _ = imported(d3rlpy(), "")
    assert steps.episode.tolist() == [0] * 3 + [1] * 4 and depths(steps[:3]) == DEPTHS
    assert np.flatnonzero(steps.terminated).tolist() == [6]


def test_a_row_for_each_tag():
    rows = [f"{n};Depth;{d}" for n, d in enumerate(DEPTHS)] + ["2;valve;7", "0;valve;5", "1;ok;NO"]
    path = text("log", "\n".join(["t;tag;value", *rows]))
    refused(path, "add --long")
    steps, _, _ = imported(path, f"{TIMED} --long tag,value --period 1")
    assert depths(steps) == DEPTHS and steps.action[:, 0].tolist() == [5, 5, 7]
    Path("out.parquet").unlink()
    path = text("log", "\n".join(["t;tag;value", *rows, ";valve;9"]))
    refused(path, "line 9 has no time", f"{TIMED} --long tag,value")


def test_a_file_for_each_signal():
    text("run/depth.csv", "t,value\n" + "".join(f"{n},{d}\n" for n, d in enumerate(DEPTHS)))
    text("run/valve.csv", "t;value;valve\n-1;0;5\n1,5;0;7\n")
    refused("run", "add --join")
    refused("run", "Name it depth.value", "--obs value --action valve --time-column t --join")
    steps, _, _ = imported(
        "run", "--obs depth.value --action valve --time-column t --join --period 1"
    )
    assert depths(steps) == DEPTHS and steps.action[:, 0].tolist() == [5, 5, 7]


@pytest.mark.parametrize(
    ("times", "flag", "period"),
    [
        (["59:59.0", "59:59.5", "00:00.0", "00:00.5"], "", 0.5),
        (["11:59:58 PM", "11:59:59 PM", "12:00:00 AM", "12:00:01 AM"], "", 1),
        ([f"0 days 00:00:0{n}.020000" for n in range(4)], "", 1),
        (["02/03/2025 23:58", "02/03/2025 23:59", "02/04/2025 0:00", "02/04/2025 0:01"], "", 60),
        (["02/03/2025 23:58", "02/03/2025 23:59", "03/03/2025 0:00", "03/03/2025 0:01"], "", 60),
        ([45_730 + n / 1440 for n in range(4)], "", 60),
        ([45_730 + n / 50 for n in range(4)], "", 0.02),
        ([f"0{n}/07/2025" for n in range(1, 5)], "--day-first", 86_400),
        ([f"07/0{n}/2025" for n in range(1, 5)], "--month-first", 86_400),
    ],
)
def test_times_are_read_in_seconds(times, flag, period):
    steps, header, _ = imported(timed(times), f"{TIMED} {flag}")
    assert depths(steps) == [0, 1, 2, 3] and header.period == pytest.approx(period)


def test_days_that_may_be_months_need_the_flag():
    refused(timed(f"07/0{n}/2025" for n in range(1, 5)), "--day-first or --month-first")


@pytest.mark.parametrize("last", ["(2.5)", "2.5"])
def test_a_number_in_brackets_is_negative(last):
    steps, _, _ = imported(text("log", f"depth,valve\n(0.5),1\n(1.5),1\n{last},1\n"), NAMED)
    assert depths(steps) == [-0.5, -1.5, 2.5 if last == "2.5" else -2.5]


@pytest.mark.parametrize("other", [2, 0.5, 1.3])
def test_two_rates_are_not_mixed(other):
    steps, header, said = imported(timed([*range(20), *(19 + other * np.arange(1, 9))]))
    assert depths(steps) == list(range(20)) and header.period == 1 and "--period" in said


def test_only_a_rising_time_has_a_role_without_a_flag():
    rows = zip([0, 1, 2, 600, 601, 602], [1, 1, 2, 2, 1, 1], strict=True)
    body = "".join(f"{t},{step},{step},{n},1\n" for n, (t, step) in enumerate(rows))
    steps, _, said = imported(text("log", f"Time,Step,Cost,depth,valve\n{body}"), NAMED)
    assert steps.obs[:, 0].tolist() == [0, 1, 3, 4] and not steps.cost.any()
    assert "taken as the clock" in said and "add --cost-column" in said
    steps, _, said = imported(text("log", f"since,Time,Cost,depth,valve\n{body}"), NAMED)
    assert len(steps) == 5 and "does not rise" in said


def test_nothing_is_held_from_the_episode_before():
    path = text("log", "run,depth,valve,hit\na,1,1,\na,2,1,\na,9,,1\nb,,2,\n,4,2,\n,5,2,\n")
    steps, _, _ = imported(path, f"{NAMED} --episode run --cost-column hit --hold")
    assert steps.obs[:, 0].tolist() == [1, 2, 4] and steps.cost.tolist() == [0, 1, 0]


def test_motion_that_float32_would_lose_is_refused():
    def log(origin):
        return text("log", "depth,valve\n" + "".join(f"{origin + n / 17},1\n" for n in range(30)))

    refused(log(6_100_000), "depth lies so far from zero.*Subtract 6100000", NAMED)
    assert len(imported(log(6_100), NAMED)[0]) == 29


def test_logs_of_another_period_are_refused(tmp_path):
    values = {"env.id": "logs", "env.action_bounds": [[0, 2]], "sample.files": "logs"}
    values |= {"env.limits": {"full": {"entry": "depth", "high": 9}}}
    text("logs/.keep", "")
    imported(timed(np.arange(4) * 0.02), out="logs/a.parquet")
    params, task = settle(values | {"env.period": 0.02})
    assert (task.period, task.action_names, params.critic.twin.delay) == (0.02, ("valve",), 1)
    imported(timed(np.arange(5) * 0.2), out="logs/b.parquet")
    with pytest.raises(SaferlError, match=r"b\.parquet has a step every 0\.2.*--period"):
        Mixture(task, tmp_path / "logs", Needs(), tmp_path).__enter__()


def test_wide_logs_are_read_up_to_the_limit():
    def log(width):
        names = ["action", *(f"obs_{n}" for n in range(width - 1))]
        return text("log", "\n".join([",".join(names), *[",".join(["1.5"] * width)] * 3]))

    refused(log(100_001), "over the limit", "")
    assert imported(log(1000), "--cost optional")[0].obs.shape == (2, 999)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"", "empty"),
        (b"ULog\x01\x125", "ulog2csv"),
        (b"\xd0\xcf\x11\xe0", "Excel"),
        (b"MATLAB 7.3 MAT-file", "-v7"),
        (b'[\n {"t": 0}]', "JSON"),
        (bytes(range(1, 255)), "binary format"),
    ],
)
def test_a_format_that_we_do_not_read_is_named(tmp_path, start, words):
    (tmp_path / "log.csv").write_bytes(start)
    refused("log.csv", words)


@pytest.mark.parametrize("make", [SAME_LOG["a workbook"], SAME_LOG["MATLAB's rows"], d3rlpy])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
def test_a_file_that_is_cut_short_is_refused(make, share):
    whole = (path := Path(make())).read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    refused(path, "damaged", "" if make is d3rlpy else TIMED)


def test_what_cannot_be_told_or_is_past_a_limit_is_refused(monkeypatch):
    refused(lerobot(frames=9), "fewer than", "")
    refused(book(monday=sheet(HALVES), friday=sheet(HALVES)), "sheets 'monday', 'friday'")
    refused(
        book(run=[["t", "depth", "valve"], [0, 1, 1], [1, 1, 1], [2, 1, 1], [3, "=B2", 1]]),
        "line 5",
    )
    refused(mat(t=HALVES, depth=DEPTHS, valve=np.ones(3)), "valve must have 4 rows")
    with zipfile.ZipFile("logs.zip", "w") as archive:
        archive.writestr("a.csv", "t")
    refused("logs.zip", "unzip")
    monkeypatch.setattr(workbook, "MAX_CELLS", 20)
    refused(book(run=sheet(HALVES)), "over 20 cells")
    monkeypatch.setattr(source, "MAX_UNPACKED", 10_000)
    refused(book(run=sheet(HALVES)), "unpacks to")
    refused(mat(run={"t": np.zeros(10_000)}), "unpacks to")
