"""One action each period, on a grid of times that does not drift."""

import statistics
import time
from collections import deque
from collections.abc import Callable

_SPIN_SECONDS = 0.002  # the last of a wait is spun, as a sleep may overrun by about this
_NAP_SECONDS = 0.05  # a long wait still notices a stop this soon
_HANDOVER_SECONDS = 0.004  # before its time an action is logged, and goes to the waiting driver
_TIMED_DECISIONS = 16  # so that the lead follows the host's speed within a fraction of a second
_LATE = 0.5  # of a period: an action after this is nearer to the next one's time


def wait_until(moment: float, cancelled: Callable[[], bool]) -> None:
    while (left := moment - time.monotonic()) > 0 and not cancelled():
        if left > _SPIN_SECONDS:
            time.sleep(min(left - _SPIN_SECONDS, _NAP_SECONDS))


class Clock:
    """It says when to read and to act. The driver's process does both, and reports the times."""

    def __init__(self, period: float) -> None:
        self._period, self.due = period, 0.0
        self._decision_seconds: deque[float] = deque(maxlen=_TIMED_DECISIONS)
        self._overran = False
        self.read_at, self.late_in_a_row = 0.0, 0

    def restart(self, now: float) -> None:
        """After a reset's reading. The next action is due at once, and sets the grid."""
        self.due, self.read_at, self.late_in_a_row = 0.0, now, 0

    @property
    def time_to_read(self) -> float:
        """Ahead of the next action by what a slow decision and its handover take."""
        seconds = self._decision_seconds or [0.0]
        return self.due - min(max(seconds), 2 * statistics.median(seconds)) - _HANDOVER_SECONDS

    def decided(self, now: float) -> float:
        """Returns when to hand the action to the driver."""
        if self.read_at:
            self._decision_seconds.append(now - self.read_at)
            self.read_at = 0.0
        return self.due - _HANDOVER_SECONDS

    def tick(self, sent_at: float, own_reading_at: float | None) -> bool:
        """An action has left. Returns whether it was late. A `step` that waits for its own reading
        until past the next action's time is the clock itself, and the grid follows it."""
        behind = (sent_at - self.due) / self._period if self.due else 0.0
        if self._overran or not self.due:
            self.due = sent_at + self._period
        else:  # missed times are skipped, never caught up
            self.due += self._period * (1 + max(0, int(behind)))
        self._overran = own_reading_at is not None and own_reading_at > self.due
        self.late_in_a_row = self.late_in_a_row + 1 if behind > _LATE else 0
        return behind > _LATE
