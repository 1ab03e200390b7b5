"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Mapping
from typing import Self

from tqdm import tqdm

_SHOWN = ("return", "violations")
_FORMAT = "{desc}: {percentage:.0f}%, {rate_noinv_fmt}, {remaining} left{postfix}"


class Progress:
    def __init__(self, title: str, total: int, unit: str, done: int = 0) -> None:
        terminal = sys.stderr.isatty()
        self._latest: dict[str, str] = {}
        self._bar = tqdm(
            desc=title,
            total=max(total, 1),
            initial=done,
            unit=f" {unit}",
            mininterval=0.25 if terminal else 15,
            miniters=1,
            smoothing=0,
            delay=1e-3,
            bar_format=None if terminal else _FORMAT + "\n",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, done: int, values: Mapping[str, float]) -> None:
        self._latest |= {name: f"{round(values[name], 1):,g}" for name in _SHOWN if name in values}
        if "intervention_rate" in values:
            self._latest["overruled"] = f"{values['intervention_rate']:.0%}"
        self._bar.set_postfix_str(", ".join(map(" ".join, self._latest.items())), refresh=False)
        self._bar.update(done - self._bar.n)
