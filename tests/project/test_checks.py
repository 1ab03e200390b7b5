"""What the doctor and the Makefile find before a run."""

import subprocess
import sys
from pathlib import Path

import pytest

from saferl_core.api import SaferlError
from saferl_core.config.reading import parse, with_values
from saferl_core.envs.safety_gym import compat
from saferl_core.project.doctor import _project, _rendering, _safety_gymnasium
from saferl_core.project.scaffold import init_project
from saferl_core.project.task_check import check_task
from tests.harness import ROOT, toy


def test_the_doctor_finds_a_task_that_ignores_its_seed_and_never_steps_a_machine(tmp_path):
    with pytest.raises(SaferlError, match="two different runs for one seed"):
        check_task(parse(with_values({}, toy("Restless"))).env)
    real = {
        "env.real": True,
        "env.bounds": [[0, -2, 1]],
        "env.kwargs": {"step_log": str(tmp_path / "b")},
    }
    assert "no step was taken" in check_task(parse(with_values({}, toy("Machine") | real)).env)
    assert (tmp_path / "b").read_text().split() == ["open", "close"]


def test_the_doctor_names_a_key_that_dvc_needs_and_an_upgrade_puts_it_back(tmp_path, monkeypatch):
    init_project(tmp_path, install=False)
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("method: sac  # mine\nenv:\n  id: CartPole-v1\n")
    with pytest.raises(SaferlError, match=r"DVC needs \S+ in params\.yaml.*--upgrade"):
        _project()
    init_project(Path(), install=False, upgrade=True)
    assert _project() == "sac on CartPole-v1" and "# mine" in Path("params.yaml").read_text()


@pytest.mark.parametrize("check", [_safety_gymnasium, _rendering])
def test_the_doctor_misses_safety_gymnasium_only_where_it_is_needed(tmp_path, monkeypatch, check):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compat, "installed", lambda: False)
    Path("dvc.yaml").touch()
    Path("params.yaml").write_text("env: {id: CartPole-v1}")
    assert "task" in check()
    Path("params.yaml").write_text("env: {id: StaticEnv-v0}")
    with pytest.raises(SaferlError, match="needs safety-gymnasium"):
        check()


def test_a_benchmark_without_video_needs_no_display_and_the_cheetah_loads_in_silence(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    Path("dvc.yaml").touch()
    Path("params.yaml").write_text("preset: benchmark\nenv: {id: SafetyHalfCheetahVelocity-v1}")
    assert _rendering().startswith("not checked")
    assert "deprecated" not in "".join(capfd.readouterr())
    assert not Path("MUJOCO_LOG.TXT").exists()


def test_make_refuses_an_old_python(tmp_path):
    old = f"{sys.executable} -c 'import sys; sys.version_info = (3, 10); exec(sys.argv[2])'"
    command = ["make", "install", f"PYTHON={old}", f"VENV={tmp_path}/venv"]
    made = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert made.returncode and "needs Python 3.11" in made.stderr
