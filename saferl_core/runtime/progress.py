"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

_SHOWN = ("return", "violations")


class Progress:
    def __init__(self, title: str, total: int, unit: str, done: int = 0) -> None:
        self._title, self._total, self._unit, self._first = title, total, unit, done
        self._began = self._shown = time.monotonic()
        self._done = done
        self._latest: dict[str, float] = {}
        self._terminal = sys.stderr.isatty()
        self._bar = Bar(
            TextColumn(title, markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._show()
        if self._terminal:
            self._bar.stop()

    def update(self, done: int, values: Mapping[str, float]) -> None:
        self._done = done
        self._latest |= {name: values[name] for name in _SHOWN if name in values}
        if time.monotonic() - self._shown >= (0.25 if self._terminal else 15):
            self._show()

    def _show(self) -> None:
        self._shown = time.monotonic()
        rate = (self._done - self._first) / max(self._shown - self._began, 1e-9)
        left = timedelta(seconds=round((self._total - self._done) / rate)) if rate else "?"
        facts = [
            f"{self._done / max(self._total, 1):.0%}",
            f"{rate:,.{2 * (rate < 1)}f} {self._unit}/s",
        ]
        facts += [
            f"{left} left",
            *(f"{k} {round(v, 1):,g}" for k, v in sorted(self._latest.items())),
        ]
        if self._terminal:
            text = ", ".join(facts)
            self._bar.update(self._task, completed=self._done, description=text, refresh=True)
        else:
            print(f"{self._title}: {', '.join(facts)}", file=sys.stderr, flush=True)
