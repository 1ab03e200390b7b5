"""Every step on a real machine, written down before it is sent.

The books lie outside DVC's outputs, so no kill, edit or rerun loses a step or its count. Each
attempt at a stage has one page, a CSV file that `sample.files` can read.
"""

import csv
import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import write_json
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace

_LOCK_SECONDS = 1.0  # to wait for a run that only looks whether the machine is free


class Ending(StrEnum):
    """The last cell of a row. A row that lacks it is a lost step too."""

    OK = "ok"
    VIOLATION = "violation"
    LOST = "lost"


@dataclass(frozen=True)
class Counts:
    steps: int = 0
    violations: int = 0
    lost_steps: int = 0
    late_steps: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def faults(self) -> int:
        """What counts against the allowance."""
        return self.violations + self.lost_steps


def count_page(path: Path) -> Counts:
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        header = file.readline()
        if header.startswith("episode,"):  # format 2 wrote a row after its step
            costs = [row["cost"] for row in csv.DictReader(file, header.strip().split(","))]
            return Counts(
                len(costs), sum(float(cost or 0) > 0 for cost in costs), costs.count(None)
            )
        ends = Counter(tuple(line.rstrip().split(",")[-2:]) for line in file if line.strip())

    def count(ending: Ending) -> int:
        return ends["0", ending] + ends["1", ending]

    lost = ends.total() - count(Ending.OK) - count(Ending.VIOLATION)
    late = sum(ends["1", ending] for ending in Ending)
    return Counts(ends.total(), count(Ending.VIOLATION), lost, late)


def count_pages(pages: Iterable[Path]) -> Counts:
    return sum(map(count_page, pages), Counts())


class Page:
    """A row is written in two halves: the action before it is sent, and then its outcome."""

    def __init__(self, path: Path, task: Task) -> None:
        def named(field: str, names: Iterable[str]) -> list[str]:
            return [f"{field}.{' '.join(name.split())}" for name in names]

        entries, actions = task.entry_names, task.action_labels
        self._outcome = [
            *("reward", "cost", "terminated", "truncated"),
            *named("next_obs", entries),
            *named("limit", [limit.name for limit in task.limits]),
        ]
        header = ["time", "driver", "episode", "step", *named("obs", entries)]
        header += [*named("proposed", actions), *named("action", actions), "intervened"]
        with path.open("x", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerow(
                [*header, *self._outcome, "late", "outcome"]
            )
        self._file = path.open("ab", buffering=0)

    def before(self, driver: str, numbers: Iterable[float]) -> None:
        self._write(f"{time.time():.6f},{driver},{_cells(numbers)}")

    def after(self, numbers: Iterable[float] | None, late: bool, ending: Ending) -> None:
        cells = "," * (len(self._outcome) - 1) if numbers is None else _cells(numbers)
        self._write(f",{cells},{late:d},{ending}\n")

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write(self, text: str) -> None:
        content = text.encode()
        while content:  # a disk that fills takes a part, and raises at the next write
            content = content[self._file.write(content) :]


def _cells(numbers: Iterable[float]) -> str:
    return ",".join([f"{number:.9g}" for number in numbers])


class Books:
    """Those of a named machine belong to the user, and otherwise to the project."""

    def __init__(self, workspace: Workspace, name: str | None) -> None:
        self._own = workspace.machine
        self.folder = self._own if name is None else _users_folder() / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.folder / ".lock", is_singleton=True)
        try:
            lock.acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise SaferlError("Another run is driving the machine. Wait for it.") from None
        try:
            yield
        finally:
            lock.release()

    def require_idle(self) -> None:
        if self.folder.exists():
            with self.locked():
                pass

    def adopt_the_projects(self) -> None:
        """Naming a machine must not wipe its record."""
        if self.folder == self._own:
            return
        for name in ("acknowledged", "settled"):
            self.mark(name, _marked(self._own, name))
        for path in [*self._own.glob("*.csv"), *self._own.glob(".trials/*")]:
            (place := self.folder / path.relative_to(self._own)).parent.mkdir(exist_ok=True)
            shutil.move(path, place)

    def pages(self) -> list[Path]:
        found = {path for folder in (self.folder, self._own) for path in folder.glob("*.csv")}
        return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path.name))

    def marked(self, name: str) -> set[str]:
        """The names of the pages on the list `acknowledged` or `settled`."""
        return _marked(self.folder, name) | _marked(self._own, name)

    def mark(self, name: str, pages: Iterable[str]) -> None:
        write_json(self.folder / f".{name}.json", sorted(self.marked(name) | set(pages)))

    def outstanding(self) -> Counts:
        """Since the owner last acknowledged a stop."""
        seen = self.marked("acknowledged")
        return count_pages(page for page in self.pages() if page.name not in seen)

    def acknowledge(self) -> None:
        with self.locked():
            self.mark("acknowledged", [page.name for page in self.pages()])


def _users_folder() -> Path:
    return platformdirs.user_state_path("saferl") / "machines"


def _marked(folder: Path, name: str) -> set[str]:
    path = folder / f".{name}.json"
    return set(json.loads(path.read_bytes())) if path.exists() else set()
