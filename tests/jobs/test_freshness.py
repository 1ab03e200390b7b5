"""A result is reused only while all that it came from is unchanged."""

import ast
import json
import re
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import gymnasium
import h5py
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from saferl_core.api import SaferlError, read_transitions
from saferl_core.common import hashing, imports
from saferl_core.config.reading import with_values
from saferl_core.jobs.dvc_checks import require_no_cycle
from tests.budgets import BRIEF_RUN
from tests.harness import (
    ROOT,
    SMALL,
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
def test_dvc_refuses_an_input_among_its_own_outputs():
    with pytest.raises(SaferlError, match="which this run replaces"):
        require_no_cycle(
            settle(toy("Cart") | BRIEF_RUN | {"online.warm_start": "data/train_online/a"})[0]
        )


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.slow
def test_an_edit_beyond_the_project_and_a_new_simulator_version_both_rerun(
    on_the_path, monkeypatch, capsys
):
    values = BRIEF_RUN | {"env.id": "faraway:Task"}
    assert go(values)["online"]["return"] == 10
    (on_the_path / "__init__.py").write_text("from helper import a, b\nREWARD = -1.0\n")
    assert go(values)["online"]["return"] == -10
    Path("tasks").mkdir()
    Path("tasks/near.py").write_text(TASK.replace("import helper", "import helper, xmltodict"))
    go(values := values | {"env.id": "near:Task"})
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
    said = made.run("dvc", "repro", "-f", "sample_offline")
    assert "still serves" not in said and "finished already" not in said


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_a_rerun_of_the_evaluation_plays_only_new_episodes_and_equals_a_fresh_one(tmp_path):
    values = (
        toy("Machine") | BRIEF_RUN | {"env.real": False, "env.kwargs": {"step_log": "step_log"}}
    )
    values |= {
        "env.violation": "cost",
        "env.violation_ends_episode": False,
        "evaluate.episodes": 50,
    }
    go(values)
    for changes, episodes in (({"evaluate.max_risk": 0.5}, 0), ({"evaluate.episodes": 52}, 2)):
        Path("step_log").write_text("")
        go(values := values | changes)
        events = Path("step_log").read_text().split()
        assert events.count("step") + events.count("crash") == 10 * episodes
    go(values, "fresh")
    assert (
        Path("data/evaluate/metrics.json").read_bytes()
        == Path("fresh/data/evaluate/metrics.json").read_bytes()
    )
    other = go(values | {"evaluate.seed": 5})
    assert other["online"] != go(values)["online"] and other["total"] == go(values)["total"]


def test_each_lower_bound_is_the_version_that_is_tested():
    locked = dict(
        line.lower().split("==") for line in (ROOT / "requirements.lock").read_text().split()
    )
    for need in map(Requirement, requires("saferl")):
        for bound in (bound for bound in need.specifier if bound.operator == ">="):
            tested = locked.get(need.name) or locked[need.name.replace("-", ".")]
            assert Version(bound.version).release[:2] == Version(tested).release[:2], need


def test_a_modules_hash_is_the_same_in_each_python(tmp_path, monkeypatch):
    """Later Pythons quote f-strings otherwise, and give a function a field for its type params."""
    (path := tmp_path / "task.py").write_text("def f(a):\n    return f'{a[\"x\"]:>3}'  # why\n")
    before = hashing.content_hash(path)
    hashing._module_hash.cache_clear()
    monkeypatch.setattr(ast, "unparse", lambda _: "otherwise")
    monkeypatch.setattr(ast.FunctionDef, "_fields", (*ast.FunctionDef._fields, "new"))
    monkeypatch.setattr(ast.FunctionDef, "new", [], raising=False)
    assert hashing.content_hash(path) == before


def test_an_agent_loads_where_there_is_no_sighup():
    script = "import signal, torch; del signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1\n"
    script += "from saferl_core.api import load_agent\n"
    script += "print(load_agent('tests/fixtures/v1/point.safetensors').task.id)"
    assert "Point" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)


PAID = """
import json, importlib, h5py
from pathlib import Path
from toys import Toy

class Paid(Toy):
    def __init__(self, **named):
        self.named = named

    def react(self, action):
        with open("diary", "a") as diary:
            diary.write("a step")
        assert Path("diary").read_text()
        return {pay}, 0, False
"""


def write_pay(name, pay):
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file["pay"] = pay
    else:
        Path(name).write_text(f"PAY = {pay}" if name.endswith(".py") else str(pay))


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.parametrize(
    ("file", "pay", "kwargs"),
    [
        ("pay.json", "json.loads(Path('nosj.yap'[::-1]).read_text())", {}),
        ("late.py", "importlib.import_module('etal'[::-1]).PAY", {}),
        ("tables/a0.h5", "h5py.File(f'tables/a{0}.h5')['pay'][()]", {}),
        (
            "rig/b.h5",
            "h5py.File(self.named['at'][:-4] + 'b.h' + '5')['pay'][()]",
            {"at": "rig/a.h5"},
        ),
    ],
    ids=["a computed name", "importlib", "opened by C", "beside a named one"],
)
def test_a_file_that_a_task_reads_counts_and_one_that_it_writes_does_not(file, pay, kwargs, capsys):
    Path("tasks").mkdir()
    Path("tasks/toys.py").write_text((ROOT / "tests/toys.py").read_text())
    Path("tasks/paid.py").write_text(PAID.format(pay=pay))
    write_pay("rig/a.h5", 0)
    returns = []
    for amount in (1, 1, 2):
        if amount != (returns or [0])[-1] / 10:
            write_pay(file, amount)
        values = BRIEF_RUN | {"env.id": "paid:Paid", "env.kwargs": kwargs}
        returns.append(go(values)["online"]["return"])
    assert returns == [10, 10, 20] and capsys.readouterr().out.count("finished already") == 5


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_an_edit_to_a_file_that_mujoco_includes_reruns():
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml"
    Path("pole.xml").write_text(
        re.sub("<option .*/>", '<include file="g.xml"/>', model.read_text())
    )
    values = BRIEF_RUN | {"env.id": "InvertedPendulum-v5", "env.kwargs": {"xml_file": "./pole.xml"}}
    returns = []
    for gravity in (0.1, 500):
        option = f'<option gravity="0 0 -{gravity}" timestep="0.02"/>'
        Path("g.xml").write_text(f"<mujoco>{option}</mujoco>")
        returns.append(go(values)["online"]["return"])
    assert returns[1] < returns[0]
