"""`saferl init`: a ready git and DVC project.

The project links to the installed code, so that its stages run the same saferl in any copy of it.
"""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import settings_of
from saferl_core.config.writing import params_text
from saferl_core.envs.safety_gym import compat
from saferl_core.hardware.step_log import StepLog
from saferl_core.project.pipeline_file import pipeline_text
from saferl_core.project.upgrade import upgrade_params

# A wheel carries the template; in a checkout, the checkout is the template.
_TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
LINKS = {"saferl_core": PACKAGE, "stages": _TEMPLATE / "stages"}
_COPIED = (
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
    "data/none",
    "tasks/README.md",
)
_README = """\
A saferl project. `dvc repro` trains and evaluates, `params.yaml` is the whole configuration, and
`saferl ui` shows the runs. `saferl_core` and `stages` link to the installed package: after cloning
this project or changing the Python environment, run `saferl init .` to renew the links.
"""


def init_project(folder: Path, install: bool, upgrade: bool = False) -> None:
    if shutil.which("git") is None:
        raise SaferlError("saferl init needs git. Install it first.")
    if upgrade:
        _upgrade(folder)
    elif (folder / "saferl_core").is_symlink():
        _link(folder)
        print(f"{folder} now uses the saferl in {PACKAGE.parent}. Nothing else was changed.")
    elif folder.exists() and any(folder.iterdir()):
        raise SaferlError(f"{folder} is not empty. Name a new folder.")
    else:
        _create(folder)
        print(f"The project is ready: cd {folder} && dvc repro")
    if install and not compat.installed():
        print(
            f"Installing {compat.REQUIREMENT}, without its outdated pins (--no-install skips this)."
        )
        if subprocess.run(
            [sys.executable, *compat.INSTALL_ARGUMENTS, "--quiet"], check=False
        ).returncode:
            compat.require_installed("pip failed, and the default task")


def _upgrade(folder: Path) -> None:
    changes, pipeline = upgrade_params(folder / "params.yaml"), folder / "dvc.yaml"
    print(f"params.yaml keeps your values and comments: {'; '.join(changes) or 'it is current'}.")
    _ignore_new_outputs(folder)
    workspace = Workspace.at(folder)
    if workspace.machine.is_dir() and not workspace.machine.is_symlink():
        with (step_log := StepLog(workspace, settings_of(workspace).env)).locked():
            step_log.adopt_the_projects()
        print(f"The machine's step log is now in {step_log.folder}, safe from git clean.")
    if (folder / "saferl_core").is_symlink():  # a checkout has its own dvc.yaml
        _link(folder)
        if pipeline.read_text("utf-8") != pipeline_text():
            (kept := folder / ".saferl").mkdir(exist_ok=True)
            backups = (kept / f"dvc.yaml.{number}" for number in itertools.count())
            old = shutil.copy(pipeline, next(path for path in backups if not path.exists()))
            pipeline.write_text(pipeline_text(), "utf-8")
            print(f"dvc.yaml is renewed. If you had edited it, the old one is {old}.")


def _ignore_new_outputs(folder: Path) -> None:
    path = folder / ".gitignore"
    present = path.read_text("utf-8").splitlines() if path.exists() else []
    ours = (_TEMPLATE / ".gitignore").read_text("utf-8").splitlines()
    if missing := [line for line in ours if line.startswith("/data/") and line not in present]:
        path.write_text("\n".join([*present, *missing, ""]), "utf-8")


def _link(folder: Path) -> None:
    for name, target in LINKS.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target)


def _create(folder: Path) -> None:
    for name in _COPIED:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_TEMPLATE / name, folder / name)
    (folder / "dvc.yaml").write_text(pipeline_text(), "utf-8")
    (folder / "params.yaml").write_text(params_text(), "utf-8")
    (folder / "README.md").write_text(_README, "utf-8")
    _link(folder)
    _git(folder, "init", "--quiet")
    if subprocess.run(
        ["git", "config", "user.email"], cwd=folder, capture_output=True, check=False
    ).returncode:
        print("git has no identity, which DVC experiments need, so this project got a placeholder.")
        _git(folder, "config", "user.name", "saferl")
        _git(folder, "config", "user.email", "saferl@localhost")
    _git(folder, "add", "--all")
    _git(folder, "commit", "--quiet", "--message", "Create a saferl project")


def _git(folder: Path, *arguments: str) -> None:
    if subprocess.run(["git", *arguments], cwd=folder, check=False).returncode:
        raise SaferlError(f"git {arguments[0]} failed in {folder}, for the reason above.")
