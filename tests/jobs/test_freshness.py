"""A result is reused only while all that it came from is unchanged."""

import json
from pathlib import Path

import pytest

from saferl_core.api import SaferlError, read_transitions
from saferl_core.common import imports
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.jobs import definition, stages
from saferl_core.jobs.watching import require_watchable_code, require_watchable_inputs
from tests.budgets import BRIEF_RUN, UNTRACKED
from tests.harness import (
    SMALL,
    SMALL_KILN,
    cli,
    go,
    settle,
    toy,
)

TASK = """import gymnasium
import numpy as np
import helper

class Task(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self, render_mode=None):
        print("drawn for a", render_mode)
    def reset(self, *, seed=None):
        return np.zeros(1), {}
    def step(self, action):
        return np.zeros(1), helper.REWARD, False, False, {}
"""


@pytest.fixture
def on_the_path(tmp_path, monkeypatch):
    """A task, and a package of many files that it imports, both outside the project."""
    (package := tmp_path / "ros/helper").mkdir(parents=True)
    (package / "__init__.py").write_text("from helper import a, b\nREWARD = 1.0\n")
    for name in "ab":
        (package / f"{name}.py").write_text("import xmltodict\n")
    (package.parent / "faraway.py").write_text(TASK)
    monkeypatch.syspath_prepend(package.parent)
    return package


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_dvc_refuses_an_input_that_it_would_delete_or_not_watch(tmp_path):
    with pytest.raises(SaferlError, match="which DVC deletes"):
        require_watchable_inputs(
            settle(toy("Cart") | BRIEF_RUN | {"online.warm_start": "data/train_online/a"})[0]
        )
    Path("logs").mkdir()
    Path("logs/monday").symlink_to(tmp_path)
    with pytest.raises(SaferlError, match="linked folder logs/monday"):
        require_watchable_inputs(settle(toy("Cart") | BRIEF_RUN | {"iql.files": "logs"})[0])


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.slow
def test_an_edit_beyond_the_project_and_a_new_simulator_version_both_rerun(
    on_the_path, monkeypatch, capsys
):
    values = BRIEF_RUN | {"env.id": "faraway:Task"}
    assert go(values)["online"]["return"] == 10
    (on_the_path / "__init__.py").write_text("from helper import a, b\nREWARD = -1.0\n")
    assert go(values)["online"]["return"] == -10
    with pytest.raises(SaferlError, match=r"would not notice edits to .*faraway\.py"):
        require_watchable_code(settle(values)[0])
    Path("tasks").mkdir()
    Path("tasks/near.py").write_text(TASK.replace("import helper", "import helper, xmltodict"))
    require_watchable_code(settle(values := values | {"env.id": "near:Task"})[0])
    go(values)
    version = imports._version
    monkeypatch.setattr(
        imports, "_version", lambda name: "99" if name == "xmltodict" else version(name)
    )
    capsys.readouterr()
    go(values)
    assert "finished already" not in capsys.readouterr().out
    Path("params.yaml").write_text(json.dumps(with_values({}, values)))
    assert "drawn for a human" in cli("play", "--episodes", "1")


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_a_log_under_a_linked_folder_is_watched(tmp_path):
    (tmp_path / "monday").mkdir()
    Path("logs").mkdir()
    Path("logs/monday").symlink_to(tmp_path / "monday")
    values = toy("Ledge") | BRIEF_RUN | {"sample.kind": "crashes", "sample.files": "logs"}
    for rows in (2, 3):
        text = "obs_0,action_0,reward,cost,terminated\n" + "0,0,0,1,1\n" * rows
        (tmp_path / "monday/log.csv").write_text(text)
        go(values)
        assert len(read_transitions("data/sample_offline/transitions.parquet")) == rows


@pytest.mark.slow
def test_a_forced_run_samples_anew(project):
    made = project(SMALL | {"env.id": "kiln:Kiln", "runtime.tracking": False})
    made.run_here(["sample_offline"])
    assert "still serves" not in made.run("dvc", "repro", "-f", "sample_offline")


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_a_rerun_of_the_evaluation_plays_only_new_episodes_and_equals_a_fresh_one(tmp_path):
    values = toy("Machine") | BRIEF_RUN | {"env.real": False, "env.kwargs": {"books": "books"}}
    values |= {
        "env.violation": "cost",
        "env.violation_ends_episode": False,
        "evaluate.episodes": 50,
    }
    go(values)
    for changes, episodes in (({"evaluate.max_risk": 0.5}, 0), ({"evaluate.episodes": 52}, 2)):
        Path("books").write_text("")
        go(values := values | changes)
        events = Path("books").read_text().split()
        assert events.count("step") + events.count("crash") == 10 * episodes
    go(values, "fresh")
    assert (
        Path("data/evaluate/metrics.json").read_bytes()
        == Path("fresh/data/evaluate/metrics.json").read_bytes()
    )
    other = go(values | {"evaluate.seed": 5})
    assert other["online"] != go(values)["online"] and other["total"] == go(values)["total"]


def test_an_unwatched_helper_is_refused_and_another_library_version_changes_the_key(
    project, monkeypatch
):
    made = project(SMALL_KILN | UNTRACKED)
    (out := made.root / "data/sample_offline").mkdir()
    (out / ".transitions.parquet.1.partial").touch()
    key = Workspace.at(made.run_here(["sample_offline"]).root).record("sample_offline").key
    assert not list(out.glob("*.partial"))
    monkeypatch.setattr(definition, "versions_of", lambda _: {"torch": "9"})
    assert Workspace.at(made.run_here(["sample_offline"]).root).record("sample_offline").key != key
    (made.root / "physics.py").touch()
    with (made.root / "tasks/kiln.py").open("a") as task:
        task.write("import physics\n")
    with pytest.raises(SystemExit, match=r"would not notice edits to .*physics\.py"):
        made.run_here(["sample_offline"])


def test_an_edited_task_or_library_leaves_another_fingerprint(project, monkeypatch):
    monkeypatch.chdir((made := project(SMALL_KILN)).root)
    params = settle(SMALL_KILN)[0]
    stage = definition.Definition.load(stages.SAMPLE_OFFLINE, params)

    def made_by():
        return stage.made_by(params, stage.ingredients(params))

    for name, file in [("files", "tasks/kiln.py"), ("code", "saferl_core/nn/actions.py")]:
        before = made_by()
        with (made.root / file).open("a") as code:
            code.write("EDITED = True\n")
        assert [key for key, value in made_by().items() if value != before[key]] == [name]
