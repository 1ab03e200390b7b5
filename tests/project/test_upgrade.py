"""Projects and a program of earlier releases. Their fixtures are never regenerated."""

import json
import shutil
import tarfile
from contextlib import chdir

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest

from saferl_core.api import load_agent, read_transitions
from saferl_core.common.records import STAGES
from saferl_core.common.user_code import forget_user_code
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import DEFAULTS, dotted, read_yaml
from saferl_core.jobs.freshness import require_fresh
from saferl_core.project.scaffold import init_project
from saferl_core.safety.twin.storage import load_twin
from tests.harness import ROOT, Project, cli

V1, V2, V3 = (ROOT / f"tests/fixtures/v{version}" for version in (1, 2, 3))


def unpacked(fixtures, root, upgrade=True):
    with tarfile.open(fixtures / "project.tar.xz") as archive:
        archive.extractall(root, filter="data")
    (root / "saferl_core").symlink_to("an-earlier-installation")
    init_project(root, install=False, upgrade=upgrade)
    return Project(root)


@pytest.fixture
def released(tmp_path):
    """The first release's, upgraded: a finished run, and a killed stage's state."""
    return unpacked(V1, tmp_path / "released")


@pytest.mark.parametrize("fixtures", [V1, V2], ids=["1", "2"])
def test_its_models_and_tables_open_whole(tmp_path, fixtures):
    released = unpacked(fixtures, tmp_path)
    expected = json.loads((released.root / "expected.json").read_text())
    assert len(expected["models"]) >= 5
    for name, figures in expected["models"].items():
        agent = load_agent(released.root / name)
        weights = sum(tensor.double().abs().sum() for tensor in agent.state_dict().values())
        assert weights.item() == pytest.approx(figures.pop("weights"), rel=1e-12)
        for field, values in figures.items():
            found = getattr(
                agent.predict(np.array(expected["obs"]), expected.get("history")), field
            )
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


@pytest.mark.parametrize("fixtures", [V1, V2], ids=["1", "2"])
def test_a_run_asks_for_the_upgrade_which_keeps_the_users_values_and_comments(tmp_path, fixtures):
    project = unpacked(fixtures, tmp_path, upgrade=False)
    before, text = (
        dotted(read_yaml(tmp_path / "params.yaml")),
        (tmp_path / "params.yaml").read_text(),
    )
    with pytest.raises(SystemExit, match=r"saferl init \. --upgrade"):
        project.run_here(STAGES[:1] if fixtures is V2 else ["offline_iql"])
    init_project(tmp_path, install=False, upgrade=True)
    before.pop("env.defaults", None)
    before.pop("online.imagined_share", None)
    spelt_out = {"env.violation_ends_episode": True, "online.normalize_rewards": False}
    spelt_out["evaluate.video_episodes"] = 1
    before |= {key: "auto" for key, usual in spelt_out.items() if before[key] == usual}
    assert dotted(read_yaml(tmp_path / "params.yaml")) == DEFAULTS | before
    upgraded = (tmp_path / "params.yaml").read_text()
    comments = [
        line.partition("#")[2]
        for line in text.splitlines()
        if not any(word in line for word in ("generation", "imagined_share"))
        and line.strip() != "# results"
    ]
    assert not [comment for comment in comments if comment not in upgraded]
    init_project(tmp_path, install=False, upgrade=True)
    assert (tmp_path / "params.yaml").read_text() == upgraded


@pytest.mark.guard
def test_a_machines_project_keeps_its_certificate_and_its_crashes_still_count(
    tmp_path, monkeypatch
):
    project = unpacked(V2, tmp_path)
    monkeypatch.chdir(tmp_path)
    cli("export", "--unfit")
    notes = {note.key: note.value for note in onnx.load("policy.onnx").metadata_props}
    certificate = json.loads(notes["saferl.certificate"])
    assert certificate["agent_hash"] == project.metrics["certificate"]["online"]["agent_hash"]
    assert certificate["passed"] and "hunter2" not in str(notes)
    assert load_twin(tmp_path / "data/train_online").errors() == pytest.approx(
        project.metrics["twin"]["error"]
    )
    with pytest.raises(SystemExit, match="has no stop"):
        project.run_here(STAGES[:1])
    with open("tasks/rig.py", "a") as task:  # noqa: PTH123
        task.write("\nRig.stop = lambda self: None\n")
    forget_user_code()
    project.set({"runtime.max_violations": 2})
    cli("machine", "--retrain")
    with pytest.raises(SystemExit, match="has had 2 violations"):
        project.run_here(STAGES[:1])
    project.set({"runtime.max_violations": 100, "critic.twin.when_poor": "continue"})
    metrics = project.run_here().metrics
    for name, old in (("steps", 570 + 240), ("violations", 2)):
        assert metrics["machine"][name] == old + metrics["total"][name] + metrics["testing"][name]


@pytest.mark.guard
def test_a_machines_project_of_format_3_drives_nothing_unasked_and_keeps_its_crash(
    tmp_path, monkeypatch
):
    project, expected = unpacked(V3, tmp_path), json.loads((tmp_path / "expected.json").read_text())
    monkeypatch.chdir(tmp_path)
    project.run("git", "init", "-q")
    assert "saferl machine --retrain" in project.run("dvc", "repro", fails=True)
    assert "step" not in (tmp_path / "books").read_text()  # the mock's own record
    agent = load_agent("data/train_online/agent.safetensors", unfit=True)
    found = agent.predict(expected["obs"], expected["history"]).action
    np.testing.assert_allclose(found, expected["action"], atol=1e-5)
    require_fresh(Workspace.here(), "train_online")
    shutil.rmtree(".saferl")
    assert "1 of runtime.max_violations 2 are left" in cli("machine", "--retrain")


def test_an_upgrade_keeps_aliases_values_the_files_mode_and_link_and_every_backup(tmp_path):
    init_project(folder := tmp_path / "project", install=False)
    shared = "sac: &net\n  width: 64\niql: *net\nawr:\n  <<: *net\n  depth: 3\n"
    (target := tmp_path / "shared.yaml").write_text(shared)
    target.chmod(0o640)
    (folder / "params.yaml").unlink()
    (folder / "params.yaml").symlink_to(target)
    (folder / ".saferl").mkdir()
    (folder / ".saferl/dvc.yaml.1").write_text("an earlier backup")
    (folder / "dvc.yaml").write_text("mine")
    init_project(folder, install=False, upgrade=True)
    widths = {f"{section}.width": 64 for section in ("sac", "iql", "awr")}
    assert dotted(read_yaml(target)) == DEFAULTS | widths | {"awr.depth": 3}
    assert (folder / "params.yaml").is_symlink() and target.stat().st_mode & 0o777 == 0o640
    backups = {path.read_text() for path in (folder / ".saferl").glob("dvc.yaml.*")}
    assert backups == {"an earlier backup", "mine"}
