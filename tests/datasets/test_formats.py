"""The same episodes in every format, and every way that a file can be bad."""

import os
import pickle
from dataclasses import replace

import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer

from saferl_core.api import SaferlError, read_transitions
from saferl_core.importers import source
from tests.harness import SMALL_KILN, assert_same_rows, cli
from tests.logs import (
    DSRL,
    EPISODES,
    LIMIT,
    LOG,
    ROWS,
    csv_text,
    hdf5,
    load,
    without,
    written,
)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_VALUES", 1)  # so that episodes span chunks


WORDS = LOG | {name: np.where(LOG[name], "TRUE", "False") for name in ("terminated", "truncated")}
CSV_FORMS = {
    "clean": csv_text(),
    "semicolons and decimal commas": csv_text(delimiter=";").replace(".", ","),
    "BOM and CRLF": "\ufeff" + csv_text().replace("\n", "\r\n"),
    "UTF-16 with tabs": csv_text(delimiter="\t").encode("utf-16"),
    "title": "Kiln 3, März\n\n".encode("cp1252") + csv_text().encode(),
    "blank rows": csv_text().replace("\n", "\n\n,,,,,,,,\n  \n", 3),
    "letter case": csv_text({name.upper().replace("_", " "): v for name, v in LOG.items()}),
    "words": csv_text(WORDS, ", "),
    "column order": csv_text(dict(reversed(LOG.items()))),
}


def cell(column, row, value, delimiter=","):
    values = LOG[column].astype(object)
    values[row] = value
    return csv_text(LOG | {column: values.astype(str)}, delimiter)


def oversized(path):
    with h5py.File(hdf5(path, without(DSRL, "observations")), "a") as file:
        file.create_dataset("observations", (10**12, 60), "f4", chunks=(10, 60))


def npz(path, **arrays):
    with path.open("wb") as file:
        np.savez(file, **DSRL | arrays)
    return path


def parquet(path):
    pq.write_table(pa.table(LOG), path)
    return path


def halved(path):
    os.truncate(path, path.stat().st_size // 2)


BAD_FILES = {
    "There is no file": lambda p: None,
    "half-written": lambda p: halved(hdf5(p, DSRL)),
    "damaged, half-written": lambda p: halved(npz(p)),
    "half-written or not Parquet": lambda p: halved(parquet(p)),
    "line 42: obs is nan": lambda p: written(p, cell("obs_1", 40, "NaN")),
    "line 5, column reward: '' is not a number": lambda p: written(p, cell("reward", 3, "")),
    "line 5: terminated is 2.0, not 0 or 1": lambda p: written(
        p, csv_text(LOG | {"terminated": 2 * (np.arange(len(ROWS)) == 3)})
    ),
    "both decimal marks": lambda p: written(p, cell("reward", 3, "1,234", ";")),
    "line 56, column action_0: '' is not a number": lambda p: written(p, csv_text() + "1,2"),
    r"reward has the shape \(53,\)": lambda p: hdf5(p, DSRL | {"rewards": ROWS.reward[1:]}),
    "next_obs has the shape": lambda p: written(p, csv_text(without(LOG, "next_obs_1"))),
    "no column obs_1": lambda p: written(p, csv_text().replace("obs_1", "obs_2", 1)),
    "has no cost": lambda p: written(p, csv_text(without(LOG, "cost"))),
    "holds no rows": lambda p: written(p, csv_text().split("\n")[0] + "\n\n"),
    "is a pickle": lambda p: written(p, pickle.dumps(DSRL)),
    "rewards.npy is a pickle": lambda p: npz(p, rewards=np.array([{}])),
    "over the limit": oversized,
    "or a link": lambda p: hdf5(p, DSRL | {"costs": h5py.ExternalLink("other.h5", "/costs")}),
}


def test_dsrl(tmp_path):
    rows, assumed = load(hdf5(tmp_path / "named.bin", DSRL))
    assert_same_rows(rows, ROWS)
    assert not assumed


def test_d4rl_never_shifts_observations_across_an_end(tmp_path):
    rows, assumed = load(hdf5(tmp_path / "d4rl", without(DSRL, "costs", "next_observations")))
    expected = ROWS[~ROWS.truncated]
    expected.truncated[expected.step == LIMIT - 2] = True
    expected.next_obs[expected.terminated] = expected.obs[expected.terminated]
    assert_same_rows(rows, replace(expected, cost=0 * expected.cost))
    assert "following row" in assumed and "no cost" in assumed


@pytest.mark.parametrize("time_limit", [None, LIMIT])
def test_d4rl_without_time_outs_finds_them_and_says_how(tmp_path, time_limit):
    path = hdf5(tmp_path / "d4rl", without(DSRL, "costs", "timeouts"))
    rows, assumed = load(path, cost="termination", time_limit=time_limit)
    assert_same_rows(rows, ROWS)
    assert "Time-outs are not marked" in assumed


def test_omnisafe_ends_are_time_outs_but_at_a_violation(tmp_path):
    columns = {"obs": np.asfortranarray(ROWS.obs), "next_obs": ROWS.next_obs, "action": ROWS.action}
    np.savez(
        path := tmp_path / "a.npz",
        **columns,
        reward=ROWS.reward[:, None],
        cost=ROWS.cost[:, None],
        done=ROWS.ended[:, None],
    )
    rows, assumed = load(path)
    crashed = ROWS.ended & ROWS.violated
    assert_same_rows(rows, replace(ROWS, terminated=crashed, truncated=ROWS.ended & ~crashed))
    assert "Each end but a violation was taken as a time-out" in assumed and "±1" in assumed
    assert_same_rows(load(path, time_limit=LIMIT)[0], ROWS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("form", "reset_info"), [("hdf5", 1), ("hdf5", 0), ("arrow", 1)])
def test_minari(tmp_path, monkeypatch, form, reset_info):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        EpisodeBuffer(
            observations=np.vstack([e.obs, e.next_obs[-1:]]),
            actions=e.action,
            rewards=e.reward,
            terminations=e.terminated,
            truncations=e.truncated,
            infos={"cost": np.r_[np.zeros(reset_info), e.cost]},
        )
        for e in EPISODES
    ]
    spaces = {"observation_space": Box(-9, 9, (2,)), "action_space": Box(0, 1, (1,))}
    minari.create_dataset_from_buffers("toy-v0", buffers, data_format=form, **spaces)
    assert_same_rows(load(tmp_path / "toy-v0")[0], ROWS)


def test_parquet_logs_with_scalar_or_list_columns(tmp_path):
    lists = {name: getattr(ROWS, name).tolist() for name in ("obs", "action", "next_obs")}
    for columns in (LOG, lists | {k: v for k, v in LOG.items() if k[-1].isalpha()}):
        pq.write_table(pa.table(columns), tmp_path / "log", row_group_size=20)
        assert_same_rows(load(tmp_path / "log")[0], ROWS)


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_as_people_save_it(tmp_path, form):
    assert_same_rows(load(written(tmp_path / "log.csv", CSV_FORMS[form]))[0], ROWS)


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_gets_one_line_and_leaves_nothing(tmp_path, message):
    BAD_FILES[message](tmp_path / "in")
    with pytest.raises(SaferlError, match=message) as caught:
        cli("import", tmp_path / "in", "--out", tmp_path / "out" / "data.parquet")
    assert "\n" not in str(caught.value)
    assert not list(tmp_path.glob("out/*"))


def test_parquet_and_npz_round_trip(tmp_path):
    cli("import", hdf5(tmp_path / "dsrl", DSRL), "--out", tmp_path / "a.parquet")
    cli("import", tmp_path / "a.parquet", "--out", tmp_path / "a.npz")
    cli("import", tmp_path / "a.npz", "--out", tmp_path / "b.parquet")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["next_obs"], ROWS.next_obs)
    assert_same_rows(read_transitions(tmp_path / "b.parquet"), ROWS)


def test_inspect_counts_and_failed_checks(tmp_path):
    clean = cli("inspect", hdf5(tmp_path / "clean", DSRL))
    assert "rows: 54\nepisodes: 12 (6 terminated, 6 truncated)\nviolations: 6\n" in clean
    assert f"return: mean {ROWS.reward.sum() / 12:.4g}"[:-1] in clean and "suspicious" not in clean
    stale = np.where((ROWS.step == 0)[:, None], np.roll(ROWS.next_obs, 1, 0), ROWS.obs)
    assert "11 episodes start with" in cli(
        "inspect", hdf5(tmp_path / "stale", DSRL | {"observations": stale})
    )


@pytest.mark.slow
def test_files_feed_the_pipeline_alone_or_mixed(project):
    made = project(
        SMALL_KILN | {"runtime.tracking": False, "sample.files": "logs", "sample.steps": "auto"}
    )
    (made.root / "logs").mkdir()
    written(made.root / "logs/a.csv", csv_text())
    hdf5(made.root / "logs/b.h5", DSRL)
    made.set({"online.steps": 0, "iql.files": "logs/a.csv"})
    assert made.run_here().metrics["offline_data"] == {"steps": 54, "violations": 6}  # once
    assert "iql" in made.metrics and "online" not in made.metrics
    made.set({"sample.steps": 100})
    rows = read_transitions(
        made.run_here(["sample_offline"]).root / "data/sample_offline/transitions.parquet"
    )
    assert len(rows) == 154 and len(np.unique(rows.episode)) == rows.ended.sum()
    for columns, message in [
        (
            without(LOG, "obs_1", "next_obs_1"),
            "has 1 observations and 1 actions, but kiln:Kiln has 2",
        ),
        (LOG | {"action_0": 50 + ROWS.reward}, "is not an action of kiln:Kiln"),
    ]:
        written(made.root / "logs/a.csv", csv_text(columns))
        with pytest.raises(SystemExit, match=message):
            made.run_here(["sample_offline"])
