"""What a task depends on that no params or imports show: the files that it opens as it runs, and
for DVC also its simulator's version and any package from outside the project.

Each is noted once, with its fingerprint then. Only those that have changed since are part of a
stage's key, so a longer list repeats nothing, and undoing an edit brings the old results back.
DVC loads this module as it starts (saferl.pth), so it imports the standard library alone.
"""

import hashlib
import json
import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

CHANGES = Path("data/changed")  # a dependency of each stage that runs the task
HEADER = (
    "# saferl lists here what has changed outside DVC's sight, so that DVC reruns the stages.\n"
)
_LIST = "watchlist.jsonl"
_VARIABLE = "SAFERL_WATCHLIST"  # so that workers and a machine's driver note their files too
_NOT_THE_TASKS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/run/", "/var/run/")
_CODE = (".py", ".pyc", ".so")  # its imports are read from the source
_REWRITES = 2  # while one process runs: another program keeps this file, as a sensor's daemon does


class _Noting:
    depth = 0
    stamps: dict[tuple[str, str], set[int | None]] = {}


@contextmanager
def watching(state: Path, task_id: str) -> Iterator[None]:
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = json.dumps([str(state / _LIST), task_id, str(Path.cwd())])
    _Noting.stamps.clear()
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE) if before is None else os.environ.update({_VARIABLE: before})


@contextmanager
def noting_files() -> Iterator[None]:
    """Around the user's code."""
    _install_hook()
    _Noting.depth += 1
    try:
        yield
    finally:
        _Noting.depth -= 1


def note(kind: str, names: Iterable[str]) -> None:
    """`kind` is file, package (a folder of modules), version (of a distribution) or output."""
    place, task_id, _ = json.loads(os.environ[_VARIABLE])
    known = _entries(path := Path(place))
    for name in (name for name in names if (task_id, kind, name) not in known):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([task_id, kind, name, _fingerprint(kind, name)]) + "\n")


def changed_files(state: Path, task_id: str) -> list[Path]:
    return [Path(n) for task, kind, n, _ in _changes(state) if (task, kind) == (task_id, "file")]


def tell_dvc(project: Path | None = None) -> None:
    """Called as DVC starts, before it compares the stages' dependencies."""
    here = Path.cwd()
    for root in [project] if project else [here, *here.parents]:
        if (root / ".saferl" / _LIST).exists() and (root / CHANGES).exists():
            lines = {f"{Path(name).name} {now}\n" for *_, name, now in _changes(root / ".saferl")}
            text, old = HEADER + "".join(sorted(lines)), (root / CHANGES).read_text("utf-8")
            # A clone has no list of what its origin saw change, and must keep those lines.
            if text != old and (lines or (root / ".saferl/told").exists()):
                (root / CHANGES).write_text(text, "utf-8")
                (root / ".saferl/told").touch()
            return


def _changes(state: Path) -> Iterator[tuple[str, str, str, str]]:
    entries = _entries(state / _LIST)
    for (task_id, kind, name), first in entries.items():
        if (task_id, "output", name) not in entries and (now := _fingerprint(kind, name)) != first:
            yield task_id, kind, name, now


def _entries(path: Path) -> dict[tuple[str, str, str], str]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {(task, kind, name): first for task, kind, name, first in map(json.loads, lines[::-1])}


def _fingerprint(kind: str, name: str) -> str:
    if kind == "version":
        return next((found.version for found in distributions(name=name)), "missing")
    files = {"package": sorted(Path(name).rglob("*.py")), "file": [Path(name)]}.get(kind, [])
    found = hashlib.sha256()
    for path in filter(Path.is_file, files):
        with path.open("rb") as content:
            found.update(hashlib.file_digest(content, "sha256").digest())
    return found.hexdigest()[:16]


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _Noting.depth or isinstance(arguments[0], int):
        return
    depth, _Noting.depth = _Noting.depth, 0  # noting a file opens others
    try:
        if _VARIABLE in os.environ:
            _opened(os.fsdecode(arguments[0]), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
    finally:
        _Noting.depth = depth


def _opened(given: str, to_write: bool) -> None:
    path, name = Path(given), os.path.abspath(given)  # noqa: PTH100
    installed = (
        sys.prefix,
        sys.base_prefix,
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
    if name.startswith((*_NOT_THE_TASKS, *(f"{place}/" for place in installed))):
        return
    if path.suffix in _CODE or {"__pycache__", ".cache", ".saferl"} & set(Path(name).parts[-4:-1]):
        return
    if not to_write and not path.is_file():
        return
    kind = "output" if to_write else "file"
    stamps = _Noting.stamps.setdefault((kind, name), set())
    is_new = not stamps
    stamps.add(None if to_write else path.stat().st_mtime_ns)
    if is_new or len(stamps) == 1 + _REWRITES:
        note(kind if is_new else "output", [_in_the_project(name)])


def _in_the_project(name: str) -> str:
    """DVC runs an experiment in a copy of the project, which it then throws away."""
    copy, project = json.loads(os.environ[_VARIABLE])[2], os.environ.get("DVC_ROOT")
    return project + name.removeprefix(copy) if project and name.startswith(f"{copy}/") else name
