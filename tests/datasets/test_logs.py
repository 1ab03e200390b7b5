"""Logs as loggers and other libraries really write them."""

import json
from dataclasses import replace

import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from saferl_core.api import SaferlError, read_transitions
from saferl_core.importers.mixing import Mixture, Needs
from tests.harness import assert_same_rows, cli, settle, toy
from tests.logs import DSRL, LOG, ROWS, csv_text, hdf5, load, without, written

NUMBERED = LOG | {"episode": ROWS.episode, "step": ROWS.step}
UNLINKED = without(NUMBERED, "next_obs_0", "next_obs_1")


def saved(path, columns, form):
    if form == "csv":
        return written(path, csv_text(columns))
    if form == "parquet":
        pq.write_table(pa.table(columns), path)
        return path
    arrays = {k: v for k, v in columns.items() if not k[-1].isdigit()}
    for name in {k[:-2] for k in columns if k[-1].isdigit()}:
        arrays[name] = np.column_stack([v for k, v in columns.items() if k[:-2] == name])
    if form == "hdf5":
        return hdf5(path, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays)
    return path


def mixed(values, files, tmp_path):
    with Mixture(settle(values)[1], files, Needs(), tmp_path / "scratch") as mixture:
        return mixture.load(None)


def minari_set(tmp_path, monkeypatch, space, observations, form="hdf5"):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"actions": np.zeros((2, 1), np.float32), "rewards": [1.0, 1.0], "infos": {}}
    episode = EpisodeBuffer(
        observations=observations, terminations=[False] * 2, truncations=[False, True], **steps
    )
    minari.create_dataset_from_buffers(
        "lab/toy-v0",
        [episode],
        observation_space=space,
        action_space=spaces.Box(-1, 1, (1,)),
        data_format=form,
    )
    return tmp_path / "lab/toy-v0"


GEARS, PLACES = np.array([2, 0, 1]), np.float32([[0.5], [0.6], [0.7]])
GEAR, PLACE = spaces.Discrete(3), spaces.Box(0, 1, (1,))
OWN = {
    "Flight": ROWS.episode,
    "Time (s)": ROWS.step / 50,
    "Höhe": ROWS.obs[:, 1],
    "x": ROWS.obs[:, 0],
    "Thrust": ROWS.action[:, 0],
}
FLAGS = ["--obs", "x, höhe", "--action", "thrust", "--episode", "flight", "--time-column", "time s"]


@pytest.mark.parametrize("form", ["csv", "parquet", "hdf5", "npz"])
@pytest.mark.parametrize("columns", [NUMBERED, UNLINKED], ids=["linked", "unlinked"])
def test_any_order_interleaving_and_format_gives_the_same_transitions(tmp_path, form, columns):
    expected, rng = load(saved(tmp_path / "clean", columns, "csv"))[0], np.random.default_rng(0)
    assert len(expected) == (54 if columns is NUMBERED else 48)
    orders = [rng.permutation(len(ROWS)) for _ in range(5)] + [np.arange(len(ROWS))[::-1]]
    for order in [*orders, np.lexsort((ROWS.episode, ROWS.step))]:
        shuffled = {name: values[order] for name, values in columns.items()}
        assert_same_rows(load(saved(tmp_path / "log", shuffled, form))[0], expected)


def test_interleaved_episodes_need_no_step_column(tmp_path):
    order = np.lexsort((ROWS.episode, ROWS.step))
    columns = {name: values[order] for name, values in without(NUMBERED, "step").items()}
    assert_same_rows(load(saved(tmp_path / "log", columns, "csv"))[0], ROWS)


def test_a_gap_cuts_the_episode_and_is_said(tmp_path):
    steps = np.array([0, 1, 2, 50, 51, 52])
    columns = {"step": steps, "obs_0": steps, "action_0": steps, "reward": steps, "cost": 0 * steps}
    rows, said = load(saved(tmp_path / "log", columns, "csv"))
    assert (rows.next_obs - rows.obs).ravel().tolist() == [1] * 4 and "cut at those gaps" in said
    assert rows.episode.tolist() == [0, 0, 1, 1]


def test_a_name_in_another_case_is_the_same_episode_and_a_mistyped_one_is_said(tmp_path):
    names = np.char.add("run", ROWS.episode.astype(str)).astype("U9")
    names[3] = names[3].upper()
    assert_same_rows(load(saved(tmp_path / "log", NUMBERED | {"episode": names}, "csv"))[0], ROWS)
    names[3] = "rum1"
    said = load(saved(tmp_path / "log", NUMBERED | {"episode": names}, "csv"))[1]
    assert "one row only, the first at line 5" in said


def test_an_episode_named_once_and_a_cost_in_words(tmp_path):
    names = np.where(ROWS.step == 0, np.char.add("run ", ROWS.episode.astype(str)), "")
    columns = NUMBERED | {"episode": names, "cost": np.where(ROWS.violated, "True", "False")}
    assert_same_rows(load(saved(tmp_path / "log", columns, "csv"))[0], ROWS)


@pytest.mark.parametrize("form", ["npz", "hdf5"])
@pytest.mark.parametrize(
    "marker", [{"episode_starts": ROWS.step == 0}, {"episode_terminals": ROWS.ended}], ids=list
)
def test_other_libraries_episode_markers_and_unknown_fields(tmp_path, form, marker):
    arrays = without(DSRL, "timeouts", "terminals", "next_observations") | marker
    rows, said = load(saved(tmp_path / "log", arrays | {"weather": np.zeros(3)}, form))
    assert len(np.unique(rows.episode)) == 12 and "ignored: 'weather'" in said
    np.testing.assert_array_equal(rows.next_obs[~rows.violated], ROWS.next_obs[~ROWS.ended])


def test_omnisafes_unclipped_actions_and_a_log_that_is_there_twice(tmp_path, capsys):
    columns = {name: getattr(ROWS, name) for name in ("obs", "next_obs", "reward", "cost")}
    (folder := tmp_path / "logs").mkdir()
    for name in "ab":
        np.savez(folder / name, **columns, action=np.full((54, 1), 1.3), done=ROWS.ended)
    assert (mixed({"env.id": "kiln:Kiln"}, folder, tmp_path).action == 10).all()
    said = capsys.readouterr().err
    assert "clipped" in said and "b.npz holds the same steps as" in said


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    ("space", "observations", "first"),
    [
        (spaces.Dict(gear=GEAR, x=PLACE), {"gear": GEARS, "x": PLACES}, [0, 0, 1, 0.5]),
        (spaces.Tuple([PLACE, GEAR]), (PLACES, GEARS), [0.5, 0, 0, 1]),
        (GEAR, GEARS, [0, 0, 1]),
        (spaces.Box(0, 255, (32, 32), np.uint8), np.full((3, 32, 32), 100, np.uint8), [100] * 1024),
    ],
    ids=["dict", "tuple", "discrete", "image"],
)
def test_minari_is_flattened_as_a_task_is(tmp_path, monkeypatch, form, space, observations, first):
    rows = load(minari_set(tmp_path, monkeypatch, space, observations, form))[0]
    assert len(rows) == 2 and rows.obs[0].tolist() == first


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_named_parts_go_to_the_tasks_columns_with_or_without_spaces(tmp_path, monkeypatch):
    parts = {"gap": np.full((3, 1), 100, np.float32), "speed": np.full((3, 1), 1.5, np.float32)}
    space = spaces.Dict({name: spaces.Box(0, 200, (1,)) for name in parts})
    metadata = minari_set(tmp_path, monkeypatch, space, parts) / "data/metadata.json"
    assert mixed(toy("Follower"), tmp_path / "lab", tmp_path).obs[0].tolist() == [1.5, 100]
    metadata.write_text(json.dumps(without(json.loads(metadata.read_text()), "observation_space")))
    assert mixed(toy("Follower"), tmp_path / "lab", tmp_path).obs[0].tolist() == [1.5, 100]

    struct = {"obs": [{"gap": 100.0, "speed": 1.5}] * 2, "action": [0.0] * 2, "reward": [1.0] * 2}
    path = saved(tmp_path / "struct", struct, "parquet")
    assert mixed(toy("Follower"), path, tmp_path).obs.tolist() == [[1.5, 100]]


@pytest.mark.parametrize(
    "content",
    [
        csv_text(OWN),
        csv_text(OWN, ";").replace(".", ",").encode("cp1252"),
        ("Test flights, hall 2, x\n\n" + csv_text(OWN, "\t")).encode("utf-16"),
        csv_text({name.upper(): values for name, values in OWN.items()}).replace("\n", "\n\n"),
    ],
    ids=["clean", "German", "title", "capitals and empty rows"],
)
def test_a_logs_own_columns_are_mapped_and_it_needs_no_reward_or_cost(tmp_path, content):
    cli("import", written(tmp_path / "log.csv", content), *FLAGS, "--out", tmp_path / "a.parquet")
    expected = ROWS[~ROWS.ended]
    last = np.diff(expected.episode, append=-1) != 0
    expected = replace(expected, reward=0 * expected.reward, truncated=last)
    assert_same_rows(read_transitions(tmp_path / "a.parquet"), expected)
    named = toy("Cart") | {"env.names": ["höhe", "x"]}
    np.testing.assert_array_equal(
        mixed(named, tmp_path / "a.parquet", tmp_path).obs, expected.obs[:, ::-1]
    )


@pytest.mark.parametrize(("column", "asked_as"), [("Höhe", "höhe"), ("Time (s)", "time s")])
def test_a_bad_cell_is_named_by_the_users_own_column(tmp_path, column, asked_as):
    spoilt = OWN | {column: np.where(np.arange(len(ROWS)) == 3, np.nan, OWN[column])}
    path = written(tmp_path / "log.csv", csv_text(spoilt))
    with pytest.raises(SaferlError, match=f"line 5: {asked_as} is nan"):
        cli("import", path, *FLAGS, "--out", tmp_path / "a.parquet")


def test_unmapped_or_misspelt_columns_are_listed_with_the_flags(tmp_path):
    path, out = written(tmp_path / "log.csv", csv_text(OWN)), tmp_path / "a.parquet"
    with pytest.raises(SaferlError, match=r"Flight, Time \(s\), Höhe, x, Thrust.*--obs"):
        cli("import", path, "--out", out)
    with pytest.raises(SaferlError, match=r"no columns named 'z'. It has: Flight"):
        cli("import", path, "--obs", "x,z", "--action", "thrust", "--out", out)
