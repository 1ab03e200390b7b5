"""Unlike runs never stand side by side without a mark."""

import csv
import subprocess
from pathlib import Path

import pytest

from saferl_core.api import SaferlError, run
from saferl_core.config.reading import read_yaml
from saferl_core.sweeps.figures import widened
from saferl_core.sweeps.groups import group_by_settings, select
from saferl_core.sweeps.plan import parse_grid, take_snapshot
from saferl_core.tracking.queries import Row
from tests.budgets import BRIEF_RUN
from tests.harness import cli, go, toy

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")
USUAL = {"method": "sac", "env.id": "Task", "env.violation_ends_episode": "True", "seed": "0"}
USUAL |= {"online.steps": "100", "sac.width": "128", "made_by.task": "a", "made_by.code": "a"}


def row(changes=None, chosen=(), **more):
    return Row("id", USUAL | (changes or {}), {}, tuple(chosen), **more)


def labels(*rows):
    return [group.label for group in group_by_settings(rows)]


@pytest.mark.parametrize(
    ("changes", "mark"),
    [
        ({"made_by.task": "b"}, "(the task's code, version 2)"),
        ({"made_by.code": "b"}, "(saferl, version 2)"),
        ({"online.steps": "900"}, "online.steps=900"),
        ({"sac.width": "8"}, "sac.width=8"),
    ],
)
def test_a_difference_shows_between_rows_of_other_names(changes, mark):
    chosen = [key for key in changes if not key.startswith("made_by")]
    assert labels(row(), row(changes | {"online.learner": "own:Own"}, chosen))[0] == f"Own {mark}"


def test_seeds_that_read_other_versions_of_a_file_are_not_pooled():
    same = [row(files={"a": "1"}), row({"seed": "1"}, files={"a": "1", "b": "1"})]
    assert (
        labels(*same) == ["sac"] and len(labels(*same, row({"seed": "2"}, files={"a": "2"}))) == 2
    )


def test_where_reads_numbers_as_numbers_and_names_a_mistyped_value():
    rows = [row({"rate": "0.0003", "limit": "25.0"}), row({"rate": "1", "limit": "None"})]
    assert select(rows, ["rate=3e-4", "limit=25"]) == rows[:1]
    assert select(rows, ["limit=null"]) == rows[1:]
    with pytest.raises(SaferlError, match="No run has method=sac_pdi"):
        select(rows, ["method=sac,sac_pdi"])


def test_every_curve_gets_the_widest_window():
    curve = {10: 0.0, 20: 3.0, 30: 6.0, 40: 9.0}
    assert widened(curve, dict.fromkeys(curve, 10), 30) == {10: 0, 20: 1.5, 30: 3, 40: 6}
    assert widened(curve, dict.fromkeys(curve, 30), 30) == curve


def test_set_param_reads_what_dvcs_does():
    grid = parse_grid(["seed=range(3)", "+env.kwargs.mass=1,2.5", "env.id=a:B", "x=[1,null]"])
    assert list(grid.values()) == [[0, 1, 2], [1, 2.5], ["a:B"], [[1, None]]]
    assert "env.kwargs.mass" in grid


def test_the_table_shows_a_failed_seed_a_limit_that_was_not_told_and_its_own_experiment(
    monkeypatch,
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    values = toy("Tolls") | BRIEF_RUN | {"runtime.tracking": True, "penalty.cost_limit": 5}
    values |= {"env.violation_ends_episode": False}
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
    go(values | {"method": "dsac"})
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
    for method in ("sac_pid", "reward_penalty"):
        go(values | {"method": method})
    with pytest.raises(SaferlError, match="not finite"):
        go(values | {"sac.critic_learning_rate": 1e30})
    said = cli("compare")
    rows = list(csv.DictReader(Path("comparison/table.csv").read_text().splitlines()))
    found = [(row["run"].split()[0], row["told_its_limit"], row["failed_seeds"]) for row in rows]
    assert found == [("reward_penalty", "False", ""), ("sac", "", "0"), ("sac_pid", "True", "")]
    assert "5 (not told)" in said and "FAILED seeds" in said


def test_another_librarys_names_are_translated_and_no_other_is_guessed():
    Path("typed.yaml").write_text(
        "{method: PPOLag, device: gpu, online: {gamma: 1}, sac: {tau: 1, hidden_sizes: 1, zq: 1}}"
    )
    with pytest.raises(SaferlError) as refusal:
        run(read_yaml(Path("typed.yaml")), ".")
    guesses = [
        line.partition("Did you mean ")[2].partition("?")[0]
        for line in str(refusal.value).splitlines()
    ]
    assert sorted(guesses) == [
        "",
        "cuda",
        "online.discount",
        "ppo_lagrangian",
        "sac.polyak",
        "sac.width",
    ]


def test_a_sweep_outside_a_project_says_how_to_start_one():
    subprocess.run(["git", "init", "--quiet"], check=True)
    with pytest.raises(SaferlError, match="Start a project with saferl init"):
        take_snapshot([], Path("snapshot"))
