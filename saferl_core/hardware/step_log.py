"""Every step on a real machine, written down before it is sent.

The step log lies in the user's state folder, so no kill, edit, rerun or `git clean` loses a step or
its count. Each attempt at a stage has one file.
"""

import json
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from saferl_core.common.files import write_json
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware.identity import Card
from saferl_core.hardware.locks import DRIVER_LOCK, RUN_LOCK, locked
from saferl_core.hardware.log_file import Counts, count_files


class StepLog:
    """Without a `task`, it is found by `env` and the project alone."""

    def __init__(self, workspace: Workspace, env: EnvSettings, task: Task | None = None) -> None:
        self._link, self._card = workspace.machine, Card.of(workspace, env, task)
        self._found = self._card.folders(self._link.resolve())
        self.folders = self._found or [self._card.new_folder]
        self.folder = self.folders[0]  # new files go here

    def locked(self) -> AbstractContextManager[None]:
        self._claim()
        return locked(self.folders, RUN_LOCK)

    def require_idle(self) -> None:
        with locked(self._found, RUN_LOCK), locked(self._found, DRIVER_LOCK):
            pass

    def adopt_the_projects(self) -> None:
        """Format 3 and earlier kept an unnamed machine's step log in the project. A link takes
        their place."""
        if self._in_the_project:
            for name in ("acknowledged", "settled"):
                self.mark(name, ())
            for path in [*self._link.glob("*.csv"), *self._link.glob(".trials/*")]:
                (place := self.folder / path.relative_to(self._link)).parent.mkdir(exist_ok=True)
                shutil.move(path, place)
            shutil.rmtree(self._link)
        self._link.unlink(missing_ok=True)
        self._link.parent.mkdir(parents=True, exist_ok=True)
        self._link.symlink_to(self.folder)

    @property
    def places(self) -> list[Path]:
        return [*self.folders, self._link] if self._in_the_project else self.folders

    def files(self) -> list[Path]:
        found = {path.name: path for folder in self.places for path in folder.glob("*.csv")}
        return sorted(found.values(), key=lambda path: (path.stat().st_mtime_ns, path.name))

    def marked(self, name: str) -> set[str]:
        """The names of the files on the list `acknowledged` or `settled`. One that a power cut has
        left empty lists none, so its files count again."""
        paths = filter(Path.exists, (folder / f".{name}.json" for folder in self.places))
        return {file for path in paths for file in json.loads(path.read_bytes() or b"[]")}

    def mark(self, name: str, files: Iterable[str]) -> None:
        for folder in self.folders:
            write_json(folder / f".{name}.json", sorted({*self.marked(name), *files}), durable=True)

    def outstanding(self) -> Counts:
        """Since the owner last acknowledged a stop."""
        seen = self.marked("acknowledged")
        return count_files(file for file in self.files() if file.name not in seen)

    def acknowledge(self) -> None:
        with self.locked():
            self.mark("acknowledged", [file.name for file in self.files()])

    @property
    def _in_the_project(self) -> bool:
        return self._link.is_dir() and not self._link.is_symlink()

    def _claim(self) -> None:
        for folder in self.folders:
            self._card.add_to(folder, is_new=not folder.exists())
        self._found = self.folders
