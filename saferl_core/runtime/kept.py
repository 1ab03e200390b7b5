"""The last few finished outputs of a stage, under their keys."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from saferl_core.common.workspace import Workspace

_KEPT = 3


class Kept:
    def __init__(self, workspace: Workspace, stage: str, key: str) -> None:
        self._out, self._place = workspace.data / stage, workspace.state / "kept" / stage / key
        self._lock = FileLock(workspace.state / "locks" / f"kept-{stage}")

    def restore(self) -> bool:
        with self._lock:
            if found := self._place.exists():
                self._place.touch()
                shutil.copytree(self._place, self._out, dirs_exist_ok=True)
        return found

    def keep(self) -> None:
        shelf = self._place.parent
        shelf.mkdir(parents=True, exist_ok=True)
        with self._lock:
            if not self._place.exists():
                with TemporaryDirectory(dir=shelf) as partial:
                    Path(shutil.copytree(self._out, Path(partial, "out"))).rename(self._place)
            self._place.touch()
            for old in sorted(shelf.iterdir(), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
                shutil.rmtree(old)
