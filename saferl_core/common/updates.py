"""What an update leaves for the host: reading its figures, and work that no graph can hold.

An update may be traced once and then replayed, and on a GPU reading a number waits for all queued
work. So code within an update never reads a tensor itself. It calls `read` and `afterwards`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Reader = Callable[[dict[str, float]], None]


@dataclass
class Update:
    is_traced: bool = False
    readings: list[tuple[Reader, dict[str, Any]]] = field(default_factory=list)
    chores: list[Callable[[], None]] = field(default_factory=list)


_current: ContextVar[Update | None] = ContextVar("update", default=None)


@contextmanager
def within(update: Update) -> Iterator[Update]:
    token = _current.set(update)
    try:
        yield update
    finally:
        _current.reset(token)


def is_in_an_update() -> bool:
    return _current.get() is not None


def is_tracing() -> bool:
    update = _current.get()
    return update is not None and update.is_traced


def read(reader: Reader, figures: Mapping[str, Any]) -> None:
    """`reader` gets the mean of each tensor or number, once the update is over."""
    means = {name: _mean(value) for name, value in figures.items()}
    if (update := _current.get()) is None:
        reader({name: float(mean) for name, mean in means.items()})
    else:
        update.readings.append((reader, means))


def afterwards(chore: Callable[[], None]) -> None:
    if (update := _current.get()) is None:
        chore()
    else:
        update.chores.append(chore)


def _mean(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return float(value)
    return value.detach().float().mean() if value.dim() else value.detach()
