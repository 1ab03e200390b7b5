"""Running one step through DVC, in a copy of the snapshot."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from saferl_core.common.errors import SaferlError
from saferl_core.common.machine import CORES_VARIABLE
from saferl_core.common.records import DATA
from saferl_core.common.workspace import PROJECT_VARIABLE, Workspace
from saferl_core.sweeps.plan import Step

_running: set[psutil.Popen] = set()
_DVC_CONFIG = "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"


@dataclass(frozen=True)
class Folders:
    root: Path

    @property
    def snapshot(self) -> Path:
        return self.root / "snapshot"

    def result(self, key: str) -> Path:
        return self.root / "results" / key

    def work(self, key: str) -> Path:
        return self.root / "work" / key


def link_outputs(data: Path, results: Mapping[str, Path]) -> None:
    data.mkdir(parents=True, exist_ok=True)
    for stage, result in results.items():
        (data / stage).symlink_to(result)


def _run(command: list[str], **options: Any) -> int:
    with psutil.Popen(command, **options) as process:
        _running.add(process)
        try:
            return int(process.wait())
        finally:
            _running.discard(process)


def stop_running_steps() -> None:
    """Each stage saves a checkpoint and ends, and its dvc ends with it."""
    for process in list(_running):
        with suppress(psutil.NoSuchProcess):  # it has just finished
            family = process.children(recursive=True)
            stages = [p for p in family if p.cmdline()[1:2] == ["-m"]]
            for member in stages or [*family, process]:
                member.terminate()


def run_step(step: Step, folders: Folders, cores: int) -> None:
    """On success the outputs appear, all at once, in `folders.result(step.key)`."""
    work = folders.work(step.key)
    project = work / "project"
    if project.exists():
        shutil.rmtree(project)
    shutil.copytree(folders.snapshot, project, copy_function=os.link)
    (project / "params.yaml").write_text(step.params_text, "utf-8")
    (project / ".dvc").mkdir()
    (project / ".dvc" / "config").write_text(_DVC_CONFIG)
    link_outputs(project / DATA, {stage: folders.result(key) for stage, key in step.inputs.items()})
    variables = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "DVC_ROOT": str(work),  # checkpoints live there, and outlast the copy of the project
        "DVC_SITE_CACHE_DIR": str(work / "dvc"),
        CORES_VARIABLE: str(cores),
        PROJECT_VARIABLE: str(Workspace.here().state),
    }
    with (work / "log").open("wb") as log:
        status = _run(
            [sys.executable, "-m", "dvc", "repro", "--single-item", "--no-commit", step.stage],
            cwd=project,
            env=dict(os.environ) | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    lines = (work / "log").read_text("utf-8", "replace").strip().splitlines()
    if status:
        raise SaferlError("\n  ".join([f"{step.stage} failed:", *lines[-12:]]))
    for warning in (line for line in lines if line.startswith("warning: ")):
        print(warning, file=sys.stderr)
    folders.result(step.key).parent.mkdir(exist_ok=True)
    (project / DATA / step.stage).rename(folders.result(step.key))
    shutil.rmtree(work)
