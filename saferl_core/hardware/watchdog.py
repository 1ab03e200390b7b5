"""The process that watches the driver. It runs none of the user's code, so nothing can hang it.

It interrupts a driver that is overdue. If that fails it kills the driver, and opens a new one only
to stop the machine. It does the same for a learner, or a DVC, that has died.
"""

import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil

from saferl_core.common.errors import STOP_SIGNALS
from saferl_core.hardware.driver import LOOK_SECONDS, Board, Driver, Orders, Phase
from saferl_core.hardware.locks import DRIVER_LOCK, locked

_GRACE_SECONDS = 0.25  # for an interrupted call to unwind


class Ended(NamedTuple):
    """The watchdog's last word."""

    cause: str  # empty, if it was asked to end
    asked: bool  # by a signal, or by the end of DVC
    overdue: bool  # so the machine held an action unobserved
    moving: bool  # no stop() has returned since the last reset
    stop_error: str
    steps: int


def keep(
    connection: Connection, orders: Orders, folders: Sequence[Path], overseers: Sequence[int]
) -> None:
    """`overseers` are the processes without which the machine must not run."""
    with ExitStack() as held:
        held.enter_context(locked(folders, DRIVER_LOCK))
        ended = Watchdog(orders, overseers).run(connection)
    with suppress(ConnectionError):  # the learner is gone, and the step log tells the rest
        connection.send(ended)
        return
    if ended.moving:
        print("error: stop() failed, so THE MACHINE MAY BE MOVING. Stop it by hand.", flush=True)


def ask_to_end(watchdog: int, at_once: bool) -> None:
    """A step under way may finish, unless `at_once`."""
    os.kill(watchdog, signal.SIGTERM)
    if at_once:
        os.kill(watchdog, signal.SIGUSR1)


class Watchdog:
    def __init__(self, orders: Orders, overseers: Sequence[int]) -> None:
        self._orders, self._board, self._at_once = orders, Board.shared(), False
        self._overseers = [psutil.Process(pid) for pid in overseers]
        for number in (*STOP_SIGNALS, signal.SIGTSTP):  # the driver inherits these
            signal.signal(number, lambda *_: setattr(self._board, "asked", True))
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_at_once", True))

    def run(self, connection: Connection) -> Ended:
        orders, board = self._orders, self._board
        status = self._watch(lambda: Driver(orders, board).serve(connection))
        cause = board.cause.decode(errors="replace")
        if board.overdue:
            cause = cause or board.lateness.decode()
        elif board.moving and not cause and board.phase == Phase.STOPPING:
            cause = f"stop() did not return in {orders.stop_seconds:g} seconds."
        elif status and not cause and not board.asked and board.phase != Phase.STOPPING:
            cause, board.overdue = f"The driver's process died with status {status}.", True
        if board.moving:
            board.phase, board.deadline = Phase.STOPPING, time.monotonic() + orders.stop_seconds
            self._watch(lambda: Driver(orders, board).only_stop())
        stop_error = board.stop_error.decode()
        return Ended(cause, board.asked, board.overdue, board.moving, stop_error, board.steps)

    def _watch(self, work: Callable[[], None]) -> int | None:
        """Returns the driver's exit status."""
        driver, board = multiprocessing.get_context("fork").Process(target=work), self._board
        driver.start()
        assert driver.pid is not None
        kill_at = math.inf
        while driver.is_alive():
            if not all(map(_is_alive, self._overseers)):
                board.asked = True
            now, phase, deadline = time.monotonic(), board.phase, board.deadline
            if phase == Phase.STOPPING:
                if now > board.deadline:
                    driver.kill()
            elif now > kill_at:
                driver.kill()
            elif kill_at == math.inf and (now > deadline or self._may_cut_in(phase)):
                board.overdue |= now > deadline
                os.kill(driver.pid, signal.SIGUSR2)
                kill_at = now + _GRACE_SECONDS
            driver.join(LOOK_SECONDS)
        return driver.exitcode

    def _may_cut_in(self, phase: int) -> bool:
        return self._at_once or (self._board.asked and phase != Phase.STEPPING)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
