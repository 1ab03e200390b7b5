"""Long work, cut into small pieces between which a checkpoint can be taken."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

from saferl_core.common.records import Point

CURVE_POINTS = 100  # of a run, however long it is


class Curve:
    """Means of whatever is noted, at evenly spaced steps."""

    resumable = ("points", "_sums")

    def __init__(self, total: int) -> None:
        self._total = max(total, 1)
        self.points: list[Point] = []
        self._sums: dict[str, list[float]] = {}

    def note(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = [total + value, count + 1]

    def due(self, step: int) -> bool:
        last = self.points[-1]["step"] if self.points else 0
        return step * CURVE_POINTS // self._total > last * CURVE_POINTS // self._total

    def mark(self, step: int, values: Mapping[str, float] | None = None) -> None:
        means = {name: total / count for name, (total, count) in self._sums.items()}
        point = dict(sorted(means.items())) | dict(values or {})
        # JSON has no infinity, and a diagnostic that overflows once must not cost the whole run.
        self.points.append({"step": step} | {k: v for k, v in point.items() if math.isfinite(v)})
        self._sums = {}


class Job(ABC):
    resumable: tuple[str, ...]
    unit: str
    total: int
    curve: Curve
    drives_a_machine = False  # which then handles signals itself, as a stop cannot wait

    @property
    @abstractmethod
    def done(self) -> int: ...

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    @abstractmethod
    def advance(self) -> None: ...

    def after_restore(self) -> None:  # noqa: B027
        """Mend whatever a checkpoint cannot hold."""

    def wants_checkpoint(self, due: bool) -> bool:
        return due

    def before_checkpoint(self) -> None:  # noqa: B027
        """Bring the state into a form that is cheap to save."""
