"""Every step on a real machine, written down as it happens.

The logs lie outside DVC's outputs, so no kill or rerun loses a step or its count. Each attempt at a
stage has its own CSV file, which `sample.files` can read.
"""

import csv
from pathlib import Path
from typing import IO, Self

import numpy as np
from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError
from saferl_core.common.tally import Tally
from saferl_core.datasets.transitions import Transitions

_VECTORS = ("obs", "action", "next_obs")
_NUMBERS = ("episode", "step", "reward", "cost", "terminated", "truncated")


def count_logs(folder: Path, pattern: str = "*") -> Tally:
    tally = Tally()
    for path in folder.glob(f"{pattern}.csv"):
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                tally.add(1, float(row["cost"] or 0) > 0)
    return tally


class Ledger(Tally):
    """It counts all attempts at the stage `name`, and ends the run at `allowed` violations."""

    resumable = ()  # the logs know better than a checkpoint

    def __init__(self, folder: Path, name: str, allowed: int, spent_before: int) -> None:
        self._folder, self._name = folder, name
        self._allowed, self._spent_before = allowed, spent_before
        self._lock = FileLock(folder / ".lock")
        self._file: IO[str] | None = None

    def __enter__(self) -> Self:
        earlier = count_logs(self._folder, f"{self._name}-*")
        self.steps, self.violations = earlier.steps, earlier.violations
        self._require_allowance()
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise SaferlError("Another run of this project is driving the machine. Wait.") from None
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()
        self._lock.release()

    def witness(self, table: Transitions) -> None:
        if self._file is None:
            attempt = len(list(self._folder.glob(f"{self._name}-*.csv")))
            self._file = (self._folder / f"{self._name}-{attempt}.csv").open("a", buffering=1)
            widths = {name: getattr(table, name).shape[1] for name in _VECTORS}
            names = [f"{name}_{i}" for name, width in widths.items() for i in range(width)]
            self._file.write(",".join([*_NUMBERS, *names]) + "\n")
        rows = np.column_stack([getattr(table, name) for name in (*_NUMBERS, *_VECTORS)])
        self._file.writelines(",".join(f"{value:.9g}" for value in row) + "\n" for row in rows)
        super().witness(table)
        self._require_allowance()

    def _require_allowance(self) -> None:
        if (spent := self._spent_before + self.violations) >= self._allowed:
            raise SaferlError(
                f"This run has had {spent} violations on the machine, and stops. Its steps are in "
                f"{self._folder}. Find the cause, or raise runtime.max_violations to go on."
            )
