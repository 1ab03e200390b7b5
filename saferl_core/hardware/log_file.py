"""One file of a machine's step log: a CSV file of steps, which `sample.files` can read."""

import csv
import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path

import charset_normalizer

from saferl_core.common.files import sync
from saferl_core.common.task import Task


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
        """What counts against the violation budget."""
        return self.violations + self.lost_steps


def open_mark(path: Path) -> Path:
    """It exists while an episode is open, and stays if nobody saw how that one ended."""
    return path.with_name(f".{path.name}.open")


def count_file(path: Path) -> Counts:
    rows = _rows(path)
    endings = Counter(map(_ending, rows))
    unseen = open_mark(path).exists() and (not rows or _ending(rows[-1]) == Ending.OK)
    late = sum(row.get("late") == "1" for row in rows)
    return Counts(len(rows), endings[Ending.VIOLATION], endings[Ending.LOST] + unseen, late)


def count_files(paths: Iterable[Path]) -> Counts:
    return sum(map(count_file, paths), Counts())


def _rows(path: Path) -> list[dict[str, str]]:
    """A spreadsheet may have saved it again, in its own way."""
    lines = str(charset_normalizer.from_path(path).best() or "").splitlines()
    if not lines:
        return []
    header, *rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
    return [dict(zip(header, row, strict=False)) for row in rows if any(row)]


def _ending(row: dict[str, str]) -> Ending:
    if "driver" not in row and row.get("cost"):  # format 2 wrote a row after its step
        return Ending.VIOLATION if float(row["cost"].replace(",", ".")) > 0 else Ending.OK
    return Ending(row["outcome"]) if row.get("outcome") in list(Ending) else Ending.LOST


class LogFile:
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
        self._file, self._mark, self._row_start = path.open("ab", buffering=0), open_mark(path), 0

    def open_episode(self) -> None:
        """Rows reach the disk only at an episode's end, so a power cut leaves this mark alone."""
        self._mark.touch()
        os.fsync(self._file.fileno())
        sync(self._mark.parent)

    def close_episode(self, observed: bool) -> None:
        os.fsync(self._file.fileno())
        if observed:
            self._mark.unlink()
            sync(self._mark.parent)

    def before(self, driver: str, numbers: Iterable[float]) -> None:
        self._row_start = self._file.tell()
        self._write(f"{time.time():.6f},{driver},{_cells(numbers)}")

    def after(self, numbers: Iterable[float] | None, late: bool, ending: Ending) -> None:
        cells = "," * (len(self._outcome) - 1) if numbers is None else _cells(numbers)
        self._write(f",{cells},{late:d},{ending}\n")

    def withdraw(self) -> None:
        """The last action never left."""
        self._file.truncate(self._row_start)

    def close(self) -> None:
        self._file.close()

    def _write(self, text: str) -> None:
        content = text.encode()
        while content:  # a disk that fills takes a part, and raises at the next write
            content = content[self._file.write(content) :]


def _cells(numbers: Iterable[float]) -> str:
    return ",".join([f"{number:.9g}" for number in numbers])
