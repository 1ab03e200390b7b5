"""Files that released versions wrote. These fixtures are never regenerated."""

import json
import tarfile

import numpy as np
import pytest

from saferl_core.agent.agent import TaskPolicy
from saferl_core.agent.warm_start import saved_in_place_of
from saferl_core.api import SaferlError, load_agent, read_transitions
from saferl_core.common.records import read_record
from saferl_core.common.workspace import Workspace
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware.log_file import count_files
from saferl_core.hardware.step_log import StepLog
from saferl_core.importers.detect import open_data
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.safety.twin.storage import load_twin
from tests.harness import ROOT, assert_same_rows

V1 = ROOT / "tests/fixtures/v1"
V2 = ROOT / "tests/fixtures/v2"
V3 = ROOT / "tests/fixtures/v3"
V4 = ROOT / "tests/fixtures/v4"
V5 = ROOT / "tests/fixtures/v5"
EXPECTED = json.loads((V1 / "expected.json").read_text())


@pytest.mark.parametrize("name", ["point", "discrete"])
def test_version_1_models_act_as_they_did(name):
    prediction = load_agent(V1 / f"{name}.safetensors").predict(np.array(EXPECTED[name]["obs"]))
    for field, values in prediction._asdict().items():
        np.testing.assert_allclose(values.astype(float), EXPECTED[name][field], atol=1e-5)


def test_version_1_data_and_records_open_whole():
    rows = Transitions.from_columns(EXPECTED["rows"])
    assert_same_rows(read_transitions(V1 / "transitions.parquet"), rows)
    header, (table,) = open_data(V1 / "transitions.npz")
    assert_same_rows(table, rows)
    record = read_record("train_online", V1)
    assert record.task == header.task and record.curve == [{"step": 300, "return": 0.5}]


def test_a_warm_start_keeps_the_features_that_the_model_was_trained_on():
    path = V1 / "point.safetensors"
    saved = load_agent(path)
    parts = tuple(part.model_copy(update={"role": "state"}) for part in saved.task.parts)
    task = saved.task.model_copy(update={"parts": parts})
    encoder = EncoderSpec.for_task(task, "task", saved.task_policy.spec.encoder.normalize)
    fresh = TaskPolicy(task.actions, saved.task_policy.spec.model_copy(update={"encoder": encoder}))
    obs = saved.tensor(np.array(EXPECTED["point"]["obs"]))
    assert saved_in_place_of(fresh, path, task).act(obs).equal(saved.task_policy.act(obs))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    newer = (V1 / "point.safetensors").read_bytes().replace(b'version\\": 1', b'version\\": 9')
    (tmp_path / "model").write_bytes(newer)
    with pytest.raises(SaferlError, match=r"format version 9.*Upgrade"):
        load_agent(tmp_path / "model")


def test_a_version_2_agent_with_history_acts_as_it_did():
    expected = json.loads((V2 / "with_history.json").read_text())
    agent = load_agent(V2 / "with_history.safetensors")
    for field, values in agent.predict(expected["obs"], expected["history"])._asdict().items():
        np.testing.assert_allclose(values.astype(float), expected[field], atol=1e-5)


def test_version_2_files_open_whole():
    expected = json.loads((V2 / "expected.json").read_text())
    agent, twin = load_agent(V2 / "agent.safetensors"), load_twin(V2)
    for field, values in agent.predict(np.array(expected["obs"]))._asdict().items():
        np.testing.assert_allclose(values.astype(float), expected[field], atol=1e-5)
    assert twin.errors() == pytest.approx(expected["errors"])
    assert_same_rows(
        read_transitions(V2 / "transitions.parquet"), Transitions.from_columns(expected["rows"])
    )
    record = read_record("sample_offline", V2)
    assert record.task == agent.task and record.spent == {"steps": 36, "violations": 0}
    assert (agent.task.names, agent.task.limit_names) == (("place", "speed"), ["wall", "nose"])


def test_version_3_files_and_step_log_open_whole(tmp_path):
    expected = json.loads((V3 / "expected.json").read_text())
    with tarfile.open(V3 / "run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "data/train_online"
    agent = load_agent(folder / "agent.safetensors")
    prediction = agent.predict(expected["obs"], expected["history"], expected["readings"])
    for field, values in prediction._asdict().items():
        np.testing.assert_allclose(values.astype(float), expected[field], atol=1e-5)
    assert load_twin(folder).errors() == pytest.approx(expected["errors"])
    assert_same_rows(
        read_transitions(folder / "replay.parquet"), Transitions.from_columns(expected["rows"])
    )
    assert read_record("train_online", folder.parent).task == agent.task
    assert (
        count_files(StepLog(Workspace.at(tmp_path), EnvSettings()).files()).steps
        == expected["steps"]
    )


@pytest.mark.parametrize("fixtures", [V4, V5], ids=["4", "5"])
def test_later_versions_files_and_step_logs_open_whole(fixtures, tmp_path, monkeypatch):
    expected = json.loads((fixtures / "expected.json").read_text())
    with tarfile.open(fixtures / "run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    agent = load_agent(tmp_path / "agent.safetensors", unfit=True)
    for field, values in agent.predict(expected["obs"], expected["history"])._asdict().items():
        np.testing.assert_allclose(values.astype(float), expected[field], atol=1e-5)
    assert len(agent.carried_verdicts) == expected.get("verdicts", 0)
    if "known_range" in expected:
        assert agent.known_range.tolist() == expected["known_range"]
    assert load_twin(tmp_path).errors() == pytest.approx(expected["errors"])
    assert read_transitions(tmp_path / "replay.parquet").reward.tolist() == expected["rewards"]
    step_log = StepLog(Workspace.at(tmp_path), EnvSettings(machine="rig"))
    assert count_files(step_log.files()).steps == expected["steps"]
