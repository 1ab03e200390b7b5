"""Files that could pass for other steps than they hold."""

import json
import struct
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

from saferl_core.api import SaferlError, read_transitions
from saferl_core.datasets.episodes import whole_episodes
from saferl_core.datasets.parquet import read_header
from tests.budgets import BRIEF_RUN
from tests.harness import cli, go, settle, table, toy

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")
LONG = "--long tag,value --time-column t --action u --obs"
PUSHES = np.random.default_rng(0).uniform(-1, 1, (20, 1))
PLACES = np.r_[[[0.0]], PUSHES.cumsum(0)]


def imported(path, flags=""):
    said = cli("import", path, *flags.split(), "--out", "out.parquet")
    return read_transitions("out.parquet"), said


def long_log(rows):
    Path("log.csv").write_text("t,tag,value\n" + "".join(f"{t},{n},{v}\n" for t, n, v in rows))
    return "log.csv"


def signals(times, **values):
    return [(t, name, value + t) for t in times for name, value in values.items()]


def test_tags_that_differ_in_case_are_two_signals():
    steps, _ = imported(long_log(signals(range(4), v=0, V=10, u=0)), f"{LONG} v,V")
    assert steps.obs.tolist() == [[0, 10], [1, 11], [2, 12]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (signals(range(6), v=0, u=0) + signals(range(6), v=5, u=5), "--episode"),
        (signals(range(6), v=0, u=0) + signals(np.arange(6) + 0.5, v=5, u=5), "starts again"),
        ([*signals(range(3), v=0, u=0), (3, "v", "NaN")], r"line 8.*is NaN"),
        ([(0, "v", "Bad"), *signals(range(1, 4), v=0, u=0)], r"line 2.*'Bad'"),
        (signals(range(3), v=0, u=0) + signals(range(3, 6), V=0, u=0), "'V' and 'v'"),
    ],
)
def test_a_long_log_that_is_in_failed_check_is_refused(rows, message):
    with pytest.raises(SaferlError, match=message):
        imported(long_log(rows), f"{LONG} v")


def test_a_signal_is_not_held_after_its_file_ends():
    Path("run").mkdir()
    pd.DataFrame({"t": range(30), "x": range(30)}).to_csv("run/x.csv", index=False)
    pd.DataFrame({"t": range(100), "u": range(100)}).to_csv("run/u.csv", index=False)
    steps, said = imported("run", "--join --obs x --action u --time-column t")
    assert len(steps) <= 30 and "x had fallen silent" in said


@pytest.mark.parametrize(("cell", "message"), [(None, "'More' has no header"), ("=A2", "formula")])
def test_a_workbook_loses_no_sheet_and_invents_no_formula(cell, message):
    book = openpyxl.Workbook()
    for row in [["x", "u"], [1, 2], *[[3, cell or 4]] * 5]:
        book.active.append(row)
    if cell is None:
        book.create_sheet("More").append([5, 6])
    book.save("log.xlsx")
    with pytest.raises(SaferlError, match=message):
        imported("log.xlsx", "--obs x --action u --hold")


def test_lerobots_last_reward_and_nested_names_are_kept():
    for folder in ("set/meta", "set/data"):
        Path(folder).mkdir(parents=True)
    features = {"observation.state": {"names": {"motors": ["lift", "grip"]}}}
    Path("set/meta/info.json").write_text(json.dumps({"features": features}))
    frames = {"observation.state": [[1.0, 2.0]] * 3, "action": [[0.5]] * 3, "episode_index": 0}
    frames |= {"timestamp": [0, 0.1, 0.2], "next.reward": [0, 0, 1], "next.done": [0, 0, 1]}
    pd.DataFrame(frames).to_parquet("set/data/0.parquet")
    steps, said = imported("set")
    assert steps.reward.tolist() == [0, 0, 1] and "grip: from 2" in said


def matlab_object():
    """As a datetime is saved: a variable of the opaque class, which has no dimensions."""

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    inner = matrix(13, element(5, struct.pack("<ii", 1, 1)), element(1, b""), element(6, bytes(4)))
    return matrix(17, *(element(1, text) for text in (b"when", b"MCOS", b"datetime")), inner)


@pytest.mark.parametrize("version", ["4", "5"])
def test_matlab_of_version_4_and_beside_an_object(version):
    scipy.io.savemat("log.mat", {"x": PLACES[:-1], "u": PUSHES}, format=version)
    with Path("log.mat").open("ab") as file:
        file.write(matlab_object() if version == "5" else b"")
    np.testing.assert_allclose(
        imported("log.mat", "--obs x --action u")[0].action, PUSHES[:-1], 1e-6
    )


@pytest.mark.parametrize(
    ("name", "clock", "period"),
    [("time_ms", 20.0, 0.02), ("timeUs", 2e4, 0.02), ("t", 20.0, None), ("t", 1 / 86400, 1)],
)
def test_a_period_is_taken_only_from_a_known_unit(name, clock, period):
    times = clock * np.arange(20) + (739_000 if clock < 1 else 0)
    pd.DataFrame({name: times, "x": PLACES[:-1, 0], "u": PUSHES[:, 0]}).to_csv("log.csv")
    _, said = imported("log.csv", f"--obs x --action u --time-column {name}")
    values = {"env.id": "logs", "sample.files": "out.parquet", "env.action_bounds": [[-1, 1]]}
    assert settle(values | {"env.bounds": [[0, None, 99]]})[1].period == period
    assert ("set env.period" in said) == (period is None) and read_header(
        Path("out.parquet")
    ).period


ARRAYS = {"obs": PLACES[:-1], "action": PUSHES, "reward": np.ones(20)}


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"obs": PLACES, "action": np.r_[[[0]], PUSHES]}, "optional", "that led to its reading"),
        (ARRAYS | {"dones": np.arange(20) % 5 == 4}, "termination", "--time-limit"),
        ({n: np.r_[a, 0 * a] for n, a in ARRAYS.items()}, "optional", "20 rows of zeros"),
    ],
)
def test_arrays_in_another_layout_are_refused(arrays, flags, message):
    np.savez("log.npz", **arrays)
    with pytest.raises(SaferlError, match=message):
        imported("log.npz", f"--cost {flags}")


def test_arrays_under_other_names_and_in_groups_can_be_mapped():
    np.savez("log.npz", state=PLACES[:-1], u=PUSHES)
    with h5py.File("log.h5", "w") as file:
        file["run/state"], file["u"] = PLACES[:-1], PUSHES
    with pytest.raises(SaferlError, match=r"run/state.*--obs"):
        imported("log.h5")
    for path, name in (("log.npz", "state"), ("log.h5", "run/state")):
        steps, _ = imported(path, f"--obs {name} --action u")
        np.testing.assert_allclose(steps.next_obs - steps.obs, steps.action, atol=1e-5)


def test_rows_out_of_episode_order_are_no_episodes():
    order = np.random.default_rng(0).permutation(20)
    arrays = ARRAYS | {"next_obs": PLACES[1:], "timeouts": np.arange(20) == 19}
    np.savez("log.npz", **{name: array[order] for name, array in arrays.items()})
    values = toy("Drift") | BRIEF_RUN | {"iql.updates": 2, "iql.files": "log.npz"}
    values |= {"iql.use_replay": False} | toy("Shaken")
    assert go(values)["iql"]["normalized_return"] is None
    with pytest.raises(SaferlError, match="not in episode order"):
        go(values | {"iql.learner": "bc_safe"})


def test_pieces_of_a_replays_episodes_are_not_whole():
    task = settle(toy("Cart") | {"method": "sac", "env.max_episode_steps": 3})[1]
    rows = {"episode": [0, 0, 1, 1, 1, 2, 2, 3], "step": [1, 2, 0, 1, 2, 0, 1, 0]}
    data = table(8, **rows, truncated=[0, 1, 0, 0, 1, 0, 1, 0], terminated=[0] * 7 + [1])
    assert whole_episodes(data, task, only_a_replay=True).episode.tolist() == [1, 1, 1, 3]
