"""A thread that stops the machine when the user's code does not return in time."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from saferl_core.common.errors import SaferlError

_LOOKS = 5  # in each allowed time, so that it is at most a fifth late
_LONGEST_NAP = 0.25  # seconds


class _Interruption(BaseException):
    """No `except Exception` in a driver catches it."""


class Watchdog:
    def __init__(self, seconds: float, stop: Callable[[], None]) -> None:
        self._seconds, self._stop, self._caller = seconds, stop, threading.current_thread()
        self._deadline: float | None = None
        self._fired = False
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._interrupts = self._caller is threading.main_thread()
        if self._interrupts:
            self._handler_before = signal.signal(signal.SIGUSR2, self._interrupt)
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @contextmanager
    def timing(self, what: str) -> Iterator[None]:
        try:
            self._deadline = time.monotonic() + self._seconds
            try:
                yield
            finally:
                with self._lock:
                    self._deadline = None
        except _Interruption:
            self._deadline = None
        if self._fired:
            raise SaferlError(
                f"{what} took over {self._seconds:g} seconds, so the machine was stopped. Find "
                "where it hangs, or raise env.step_seconds."
            )

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if self._interrupts:
            signal.signal(signal.SIGUSR2, self._handler_before)

    def _watch(self) -> None:
        while not self._closed.wait(min(self._seconds / _LOOKS, _LONGEST_NAP)):
            with self._lock:
                if self._deadline is None or time.monotonic() < self._deadline:
                    continue
                self._fired = True
                try:
                    self._stop()
                finally:
                    if self._interrupts and self._caller.ident:
                        signal.pthread_kill(self._caller.ident, signal.SIGUSR2)
                return

    def _interrupt(self, *_: object) -> None:
        if self._deadline is not None:
            raise _Interruption
