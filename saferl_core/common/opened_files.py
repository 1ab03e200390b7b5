"""A log of the files that a user's code opens while a stage runs, in any of its processes.

It finds files whose names are computed. Those that compiled libraries open are invisible to it, and
are found by their names instead (jobs/named_files.py).
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from saferl_core.common.files import PACKAGE
from saferl_core.common.hashing import content_hash
from saferl_core.common.installation import is_users

_LOG_VARIABLE = "SAFERL_FILE_LOG"  # so that workers and a machine's driver write to the same log
_SYSTEM_FOLDERS = (
    *("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/"),
    *("/usr/lib/", "/usr/share/fonts/", "/usr/share/zoneinfo/"),
)
_CACHE_FOLDERS = {".cache", ".saferl"}
# A file that is rewritten this often under one process is kept by another program, as a sensor's
# daemon keeps its latest reading. It is no input that a result could be repeated from.
_REWRITES_OF_A_LIVE_FILE = 2


class _Hook:
    tasks_running = 0
    is_busy = False  # logging a file opens others
    modules: set[Path] = set()  # that the user's code has imported as it ran
    versions: dict[tuple[str, str], set[int | None]] = {}  # for each log and file


class FileLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def recording(self) -> Iterator[None]:
        _install_hook()
        before = os.environ.get(_LOG_VARIABLE)
        os.environ[_LOG_VARIABLE] = str(self._path)
        _Hook.versions.clear()
        try:
            yield
        finally:
            if before is None:
                del os.environ[_LOG_VARIABLE]
            else:
                os.environ[_LOG_VARIABLE] = before

    def add(self, files: Iterable[Path]) -> None:
        """As if they had been read just now."""
        with self._path.open("a", encoding="utf-8") as log:
            log.writelines(json.dumps([str(file), content_hash(file)]) + "\n" for file in files)

    def read(self) -> dict[Path, str]:
        """Each file that was read, with its hash when it was first opened."""
        return {Path(name): found for name, found in reversed(self._entries()) if found}

    def written(self) -> set[Path]:
        return {Path(name) for name, found in self._entries() if found is None}

    def _entries(self) -> list[tuple[str, str | None]]:
        if not self._path.exists():
            return []
        return [json.loads(line) for line in self._path.read_text("utf-8").splitlines()]


@contextmanager
def running_a_task() -> Iterator[None]:
    """A task's files count even where its code is an installed package's."""
    _install_hook()
    _Hook.tasks_running += 1
    try:
        yield
    finally:
        _Hook.tasks_running -= 1


def imported_while_running() -> set[Path]:
    """The files of the modules that the user's code has imported in this process."""
    return _Hook.modules


def is_system_file(path: Path) -> bool:
    return str(path).startswith(_SYSTEM_FOLDERS)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or _Hook.is_busy or isinstance(arguments[0], int):
        return
    if (log := os.environ.get(_LOG_VARIABLE)) is None:
        return
    _Hook.is_busy = True
    try:
        path = Path(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
        if _may_be_an_input(path) and (_Hook.tasks_running or _is_called_by_the_user()):
            _log(log, path, to_write=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
    finally:
        _Hook.is_busy = False


def _may_be_an_input(path: Path) -> bool:
    if is_system_file(path) or not is_users(path):
        return False
    # A sweep's copy of the project lies in .saferl, and its own files do count.
    inner = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return _CACHE_FOLDERS.isdisjoint(inner.parts)


def _is_called_by_the_user() -> bool:
    """Whether the innermost caller that is no library's is the user's code, and not ours."""
    frame = sys._getframe(2)
    while frame is not None:
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(PACKAGE):
            return False
        if is_users(file):
            return True
        frame = frame.f_back  # type: ignore[assignment]
    return False


def _log(log: str, path: Path, to_write: bool) -> None:
    if path.parent.name == "__pycache__":  # a cached module's source is never opened
        if to_write or path.suffix != ".pyc" or path.name.count(".") != 2:
            return
        path = Path(source_from_cache(path))
    if not to_write and not path.is_file():
        return
    if path.suffix == ".py":
        _Hook.modules.add(path)
    versions = _Hook.versions.setdefault((log, str(path)), set())
    version = None if to_write else path.stat().st_mtime_ns
    if version in versions or len(versions) > _REWRITES_OF_A_LIVE_FILE:
        return
    versions.add(version)
    is_output = to_write or len(versions) > _REWRITES_OF_A_LIVE_FILE
    Path(log).parent.mkdir(parents=True, exist_ok=True)
    with Path(log).open("a", encoding="utf-8") as file:
        file.write(json.dumps([str(path), None if is_output else content_hash(path)]) + "\n")
