"""One action each period, on a grid of times that does not drift."""

import statistics
import time
from collections import deque
from collections.abc import Callable

_SPIN_SECONDS = 0.002  # the last of a wait is spun, as a sleep may overrun by about this
_NAP_SECONDS = 0.05  # a long wait still notices a stop this soon
_TIMED_DECISIONS = 8  # so that the lead follows the host's speed within a fraction of a second
_LATE = 0.5  # of a period: an action after this is nearer to the next one's time


def _wait_until(moment: float, cancelled: Callable[[], bool]) -> None:
    while (left := moment - time.monotonic()) > 0 and not cancelled():
        if left > _SPIN_SECONDS:
            time.sleep(min(left - _SPIN_SECONDS, _NAP_SECONDS))


class Clock:
    def __init__(self, period: float) -> None:
        self._period, self._due = period, 0.0
        self._read_at = 0.0
        self._decision_seconds: deque[float] = deque(maxlen=_TIMED_DECISIONS)
        self.late_in_a_row = 0

    def restart(self) -> None:
        """After a reset's reading. The next action is due at once, and sets the grid."""
        self._due, self._read_at, self.late_in_a_row = 0.0, time.monotonic(), 0

    def wait_to_read(self, cancelled: Callable[[], bool]) -> None:
        """Ahead of the next action by what a decision takes, so that the action is on time."""
        _wait_until(self._due - statistics.median(self._decision_seconds or [0.0]), cancelled)
        self._read_at = time.monotonic()

    def wait_to_send(self, cancelled: Callable[[], bool]) -> None:
        if self._read_at:
            self._decision_seconds.append(time.monotonic() - self._read_at)
            self._read_at = 0.0
        _wait_until(self._due, cancelled)

    def tick(self, overran: bool) -> bool:
        """An action leaves. Returns whether it is late. If the last `step` `overran` this time, it
        waited for its own reading, and the grid follows it."""
        now = time.monotonic()
        behind = (now - self._due) / self._period if self._due else 0.0
        if overran or not self._due:
            self._due = now + self._period
        else:  # missed times are skipped, never caught up
            self._due += self._period * (1 + int(behind))
        self.late_in_a_row = self.late_in_a_row + 1 if behind > _LATE else 0
        return behind > _LATE

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._due
