"""A project, a program and params from the first release. Its fixtures are never regenerated."""

import json
import runpy
import shutil
import tarfile
from contextlib import chdir

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.main import get_command

from saferl_core.api import load_agent, read_transitions
from saferl_core.cli.main import app
from saferl_core.common.records import STAGES
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import DEFAULTS, dotted, read_yaml
from saferl_core.jobs.freshness import require_fresh
from saferl_core.project.scaffold import init_project
from tests.harness import ROOT, Project, settle

V1 = ROOT / "tests/fixtures/v1"
COMMANDS = {
    "init": "folder --install --no-install",
    "doctor": "",
    "ui": "--port --browser --no-browser",
    "publish": "",
    "import": "file --out --cost --time-limit",
    "inspect": "file --time-limit",
    "export": "--out --agent --mlflow --register",
    "sweep": "--set-param -S --jobs -j --ray-address",
    "compare": "--where --agent --out",
}


@pytest.fixture
def released(tmp_path):
    """As its owner finds it after an upgrade: a finished run, and a killed stage's state."""
    with tarfile.open(V1 / "project.tar.xz") as archive:
        archive.extractall(root := tmp_path / "released", filter="data")
    (root / "saferl_core").symlink_to("an-earlier-installation")
    init_project(root, install=False)
    return Project(root)


def test_its_models_and_tables_open_whole(released):
    expected = json.loads((released.root / "expected.json").read_text())
    assert len(expected["models"]) == 6
    for name, figures in expected["models"].items():
        agent = load_agent(released.root / name)
        weights = sum(tensor.double().abs().sum() for tensor in agent.state_dict().values())
        assert weights.item() == pytest.approx(figures.pop("weights"), rel=1e-12)
        for field, values in figures.items():
            found = getattr(agent.predict(np.array(expected["obs"])), field)
            np.testing.assert_allclose(found.ravel(), np.array(values, float), atol=1e-5)
    for name, sums in expected["tables"].items():
        columns = read_transitions(released.root / name).columns()
        assert {k: v.astype(float).sum() for k, v in columns.items()} == pytest.approx(sums)
    assert pq.read_table(released.root / "data/train_online/episodes.parquet")["return"]


def test_its_stored_run_is_evaluated_to_the_same_figures(released):
    with chdir(released.root):
        require_fresh(Workspace.here(), "offline_iql")  # so it can still be exported
    before = released.metrics
    after = released.run_here(["evaluate"]).metrics
    for group, figures in before.items():
        assert {name: after[group][name] for name in figures} == pytest.approx(figures, abs=1e-3)


def test_it_runs_dvc_repro_unchanged(released):
    before = released.metrics
    released.run("git", "init", "-q")
    output = released.run("dvc", "repro")
    assert all(f"Running stage '{stage}'" in output for stage in STAGES)
    assert "An earlier saferl left pretrain_critic_recovery unfinished" in output
    assert len(list(released.root.glob(".saferl/set-aside/*/*.checkpoint"))) == 1
    assert released.metrics["offline_data"] == before["offline_data"]
    assert released.metrics["online"]["return"] == pytest.approx(before["online"]["return"], 0.01)


def test_a_program_that_uses_every_name_runs(released):
    with chdir(released.root):
        runpy.run_path(str(V1 / "program.py"))["main"]()
    released.set({"penalty.type": "program:Mine", "penalty.source": str(V1 / "program.py")})
    released.run_here(STAGES[:3])
    record = json.loads((released.root / "data/train_online/record.json").read_text())
    assert record["curve"][-1]["multiplier"] == (record["summary"]["updates"] + 1) // 2


def test_a_twin_asks_for_an_upgrade_which_keeps_every_value(released):
    before = dotted(read_yaml(released.root / "params.yaml"))
    init_project(released.root, install=False, upgrade=True)
    after = dotted(read_yaml(released.root / "params.yaml"))
    assert after == DEFAULTS | before and after["env.defaults"] == 1
    released.set({"method": "twin_rrl", "env.bounds": [[1, None, 85]]})
    released.run_here(STAGES[:1])
    shutil.copy(released.root / ".saferl/dvc.yaml.0", released.root / "dvc.yaml")
    with pytest.raises(SystemExit, match=r"saferl init \. --upgrade"):
        released.run_here(STAGES[:1])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_keeps_its_flags(name):
    parameters = get_command(app).commands[name].params
    assert {word for p in parameters for word in (*p.opts, *p.secondary_opts)} >= set(
        COMMANDS[name].split()
    )


@pytest.mark.parametrize(
    "case", json.loads((V1 / "resolved.json").read_text()), ids=lambda case: case["task"]["env.id"]
)
def test_every_key_resolves_as_it_did(case):
    """The fixture holds what differs from the file, and then what each variant changes."""
    content = read_yaml(V1 / "params.yaml")
    written = {key: value for key, value in content.items() if not isinstance(value, dict)}
    for name in set(content) - set(written):
        written |= {f"{name}.{key}": value for key, value in content[name].items()}
    written["penalty.threshold"] = "auto"
    for variant, changes in case["variants"]:
        expected = written | case["resolved"] | changes
        del expected["runtime.workers"]  # it follows the machine
        found = settle(written | case["task"] | variant)[0].flat()
        assert {key: found[key] for key in expected} == expected, variant
