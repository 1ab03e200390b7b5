"""The last few finished outputs of a stage, under their keys."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from saferl_core.common.workspace import Workspace


class Kept:
    """Of all that a stage has left there, the `count` that were used last stay."""

    def __init__(self, workspace: Workspace, stage: str, key: str, count: int) -> None:
        self.place, self._count = workspace.state / "kept" / stage / key, count
        self._lock = FileLock(workspace.state / "locks" / f"kept-{stage}")

    def restore(self, out: Path) -> bool:
        with self._lock:
            if found := self.place.exists():
                self.place.touch()
                shutil.copytree(self.place, out, dirs_exist_ok=True)
        return found

    def restore_the_latest(self, out: Path) -> None:
        """Under whatever key."""
        with self._lock:
            if found := sorted(self.place.parent.glob("*"), key=lambda path: path.stat().st_mtime):
                shutil.copytree(found[-1], out, dirs_exist_ok=True)

    def keep(self, out: Path) -> None:
        self.place.parent.mkdir(parents=True, exist_ok=True)
        self.forget()
        with self._lock, TemporaryDirectory(dir=self.place.parent) as partial:
            if not self.place.exists():
                Path(shutil.copytree(out, Path(partial, "out"))).rename(self.place)
        self.reserve()

    def reserve(self) -> Path:
        """The folder itself, for a stage that fills it piece by piece."""
        with self._lock:
            self.place.mkdir(parents=True, exist_ok=True)
            self.place.touch()
            others = (path for path in self.place.parent.iterdir() if path != self.place)
            by_age = sorted(others, key=lambda path: -path.stat().st_mtime)
            for old in by_age[self._count - 1 :]:
                shutil.rmtree(old)
        return self.place

    def forget(self) -> None:
        with self._lock:
            if self.place.exists():
                shutil.rmtree(self.place)
