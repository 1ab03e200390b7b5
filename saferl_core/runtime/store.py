"""The one store of finished work, which DVC, `run` and sweeps share.

An entry lies under the key of its inputs. It also lists the user's files that could be known only
by doing the work, each with its hash. It is served only while those are unchanged.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from saferl_core.common.files import write_json
from saferl_core.common.hashing import MISSING, content_hash, digest
from saferl_core.common.opened_files import FileLog
from saferl_core.common.workspace import Workspace

Hashes = dict[str, str]  # files by name, each with its hash
MACHINE_PREFIX = "machine-"  # of a key: steps on hardware are dear, and never expire
_KEPT_SECONDS = 30 * 86_400  # since an entry was last used


@dataclass(frozen=True)
class Entry:
    content: Path
    files: Hashes


class UsersFiles:
    """Names for the user's files that hold in any copy of the project, and their changes."""

    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.root
        self._outputs_list = workspace.shared_state / "task-outputs.jsonl"

    def name_of(self, file: Path) -> str:
        file = Path(os.path.abspath(file))  # noqa: PTH100
        return os.path.relpath(file, self._root) if file.is_relative_to(Path.cwd()) else str(file)

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self._root / name))

    def hashes(self, files: Iterable[Path]) -> Hashes:
        outputs, names = self.outputs(), sorted(set(map(self.name_of, files)))
        return {name: content_hash(self.path_of(name)) for name in names if name not in outputs}

    def changed(self, recorded: Mapping[str, str], named: Iterable[Path] = ()) -> list[str]:
        """The names of those that are not as recorded. One of `named` may be new."""
        now = self.hashes([*map(self.path_of, recorded), *named])
        return [name for name, found in now.items() if found != recorded.get(name, MISSING)]

    def outputs(self) -> set[str]:
        """What a task has been seen to write, such as its own log. That is no input."""
        if not self._outputs_list.exists():
            return set()
        return set(map(json.loads, self._outputs_list.read_text("utf-8").splitlines()))

    def add_outputs(self, files: Iterable[Path]) -> None:
        if new := sorted(set(map(self.name_of, files)) - self.outputs()):
            self._outputs_list.parent.mkdir(parents=True, exist_ok=True)
            with self._outputs_list.open("a", encoding="utf-8") as listing:
                listing.writelines(json.dumps(name) + "\n" for name in new)

    def read_in(self, log: FileLog) -> Hashes:
        """The inputs among the files that were opened."""
        self.add_outputs(log.written())
        read = {self.name_of(file): found for file, found in log.read().items()}
        return {name: read[name] for name in sorted(read.keys() - self.outputs())}


class ResultStore:
    def __init__(self, workspace: Workspace) -> None:
        self.files, self._folder = UsersFiles(workspace), workspace.shared_state / "store"

    def find(self, key: str, named: Iterable[Path] = ()) -> Entry | None:
        """`named` are files that must be among the entry's, if they exist."""
        for listing in sorted((self._folder / key).glob("[!.]*/files.json")):
            files = json.loads(listing.read_bytes())
            if not self.files.changed(files, named):
                os.utime(self._folder / key)
                return Entry(listing.with_name("content"), files)
        return None

    def add(self, key: str, make: Callable[[Path], Hashes]) -> Entry:
        """`make` fills a folder, and returns the files that it has read."""
        with self._scratch() as scratch:
            (content := scratch / "entry/content").mkdir(parents=True)
            files = make(content)
            write_json(content.with_name("files.json"), files)
            place = self._folder / key / digest(files)
            place.parent.mkdir(exist_ok=True)
            try:
                content.parent.rename(place)
            except OSError:
                if not place.exists():  # or else another process has stored the same meanwhile
                    raise
        return Entry(place / "content", files)

    def add_copy(self, key: str, folder: Path, files: Hashes) -> Entry:
        if (content := self._folder / key / digest(files) / "content").exists():
            return Entry(content, files)

        def copy(content: Path) -> Hashes:
            shutil.copytree(folder, content, dirs_exist_ok=True)
            return files

        return self.add(key, copy)

    def value(
        self, key: str, compute: Callable[[], Any], named: Iterable[Path] = ()
    ) -> tuple[Any, Hashes]:
        """A JSON value, computed now or before, and the files that were opened for it."""

        def make(content: Path) -> Hashes:
            files = self.files.hashes(named)
            with self._scratch() as scratch, (log := FileLog(scratch / "log")).recording():
                value, opened = compute(), self.files.read_in(log)
            write_json(content / "value.json", [value, opened])
            return opened | files

        entry = self.find(key, named) or self.add(key, make)
        value, opened = json.loads((entry.content / "value.json").read_bytes())
        return value, opened

    def forget(self, key: str) -> None:
        if (self._folder / key).exists():
            shutil.rmtree(self._folder / key)

    def drop_unused(self) -> None:
        for place in self._folder.glob("*"):
            with suppress(FileNotFoundError):  # another process has dropped it meanwhile
                is_old = time.time() - place.stat().st_mtime > _KEPT_SECONDS
                if is_old and not place.name.startswith(MACHINE_PREFIX):
                    shutil.rmtree(place)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=self._folder) as scratch:
            yield Path(scratch)
