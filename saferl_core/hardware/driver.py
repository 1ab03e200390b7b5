"""The process in which the user's task and controller run, on one thread.

Whatever goes wrong, it calls `stop()` and ends. Its watchdog then tells the learner why.
"""

import ctypes
import errno
import math
import mmap
import os
import select
import signal
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.task import Task
from saferl_core.envs import contract
from saferl_core.envs.control import Control
from saferl_core.envs.gym.opening import open_task
from saferl_core.envs.interface import Outcome
from saferl_core.envs.local import LocalEnvs
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware.clock import wait_until

LOOK_SECONDS = 0.01  # between two looks at the time, by driver and watchdog alike
_STOP_TRIES = 3  # of a stop() that raises
_RETRY_SECONDS = 0.05  # for a busy bus to come free
_EXIT_SECONDS = 1.0  # for the user's threads to end, once the task is closed
_CAUSE_BYTES = 4000  # of a traceback, whose end matters most


class Phase(IntEnum):
    WAITING = 0  # for the learner
    FREE = 1  # in user's code that a request to end may interrupt
    STEPPING = 2  # in a step or a reading, which may finish, so that its outcome is known
    STOPPING = 3  # nothing interrupts this


class Board(ctypes.Structure):
    """Memory that the driver shares with its watchdog, and that outlasts the driver."""

    _fields_ = (
        ("deadline", ctypes.c_double),
        ("phase", ctypes.c_int),
        ("steps", ctypes.c_long),
        ("moving", ctypes.c_bool),
        ("asked", ctypes.c_bool),  # to end
        ("overdue", ctypes.c_bool),
        ("lateness", ctypes.c_char * 500),  # what to say if the deadline passes
        ("cause", ctypes.c_char * _CAUSE_BYTES),
        ("stop_error", ctypes.c_char * 500),
    )

    @classmethod
    def shared(cls) -> "Board":
        board = cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))
        board.deadline, board.phase = math.inf, Phase.FREE
        return board


@dataclass(frozen=True)
class Orders:
    task: Task
    settings: EnvSettings
    info_keys: Sequence[str]
    stop_seconds: float


class Stepped(NamedTuple):
    outcome: Outcome
    sent_at: float
    seconds: float
    waited: float  # of those seconds, which it did not spend computing


class _Interruption(BaseException):
    """No `except Exception` in the user's code catches it."""


class _Hardware(LocalEnvs):
    def __init__(self, orders: Orders) -> None:
        super().__init__(open_task, orders.task, orders.settings, 1, orders.info_keys, False)
        (self.env,) = self._envs

    def step(self, actions: np.ndarray) -> Outcome:
        with self._containment.calls():
            self._gather(np.zeros(1, int), [self._step(0, actions[0])])
        return self._outcome

    def read(self) -> np.ndarray:
        with self._containment.calls():
            obs = contract.method_of(self.env, "read")()
        return contract.observation_row(self.task, self.env.observation_space, obs)[None]


class Driver:
    """The learner's requests name its methods `reset`, `step`, `read`, `control` and `stop`."""

    def __init__(self, orders: Orders, board: Board) -> None:
        self._orders, self._board, self._watchdog = orders, board, os.getppid()
        self._hardware: _Hardware
        self._control: Control | None = None
        self._acted_at = 0.0  # or when the reset ended
        self._slowest_step: float | None = None
        self._slowest_stop = 0.0
        self._interruptible = self._interrupted = False
        signal.signal(signal.SIGUSR2, self._interrupt)

    def serve(self, connection: Connection) -> None:
        with self._noting_the_cause():
            with self._in(Phase.FREE, "Opening"):
                self._hardware = _Hardware(self._orders)
            connection.send(contract.method_of(self._hardware.env, "read") is not None)
            while request := self._next_request(connection):
                connection.send(getattr(self, request[0])(*request[1:]))
        self._end()

    def only_stop(self) -> None:
        """In place of a driver that has died, or could not stop."""
        with self._noting_the_cause():
            self._hardware = _Hardware(self._orders)
        self._end()

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._board.moving = True
        with self._in(Phase.FREE, "reset()"):
            obs = self._hardware.reset(rows, seeds)
        self._hold_from(time.monotonic())
        return obs

    def step(self, actions: np.ndarray, due: float) -> Stepped:
        with self._in(Phase.STEPPING, "A step"):
            wait_until(due, lambda: self._board.asked)
            sent_at, computed = time.monotonic(), time.process_time()
            if self._slowest_step is not None:
                self._slowest_step = max(self._slowest_step, sent_at - self._acted_at)
            self._hold_from(sent_at)
            self._board.steps += 1
            outcome = self._hardware.step(actions)
        seconds = time.monotonic() - sent_at
        self._slowest_step = max(self._slowest_step or 0.0, seconds)
        return Stepped(outcome, sent_at, seconds, seconds - (time.process_time() - computed))

    def read(self, due: float) -> tuple[np.ndarray, float]:
        with self._in(Phase.STEPPING, "read()"):
            wait_until(due, lambda: self._board.asked)
            read_at = time.monotonic()
            return self._hardware.read(), read_at

    def control(self, obs: np.ndarray, first: bool) -> np.ndarray:
        with self._in(Phase.FREE, "The controller"):
            self._control = self._control or Control(self._orders.task, self._orders.settings)
            return self._control(obs, first)

    def stop(self) -> str:
        """Returns the error of any try that failed."""
        board, began = self._board, time.monotonic()
        # An interrupted call may have left a lock held, on which stop() would wait for ever.
        brief = self._allowed + 3 * self._slowest_stop if self._interrupted else math.inf
        board.phase, board.stop_error = Phase.STOPPING, b""
        board.deadline = began + min(brief, self._orders.stop_seconds)
        for _ in range(_STOP_TRIES):
            try:
                contract.method_of(self._hardware.env, "stop")()
            except BaseException as error:  # the user's code may raise anything, and exit too
                board.stop_error = f"{type(error).__name__}: {one_line(error, 100)}".encode()
                _go_silent_if_unheard(error)
                time.sleep(_RETRY_SECONDS)
            else:
                board.moving, board.deadline = False, math.inf
                self._slowest_stop = max(self._slowest_stop, time.monotonic() - began)
                return str(board.stop_error.decode())
        raise SaferlError(f"stop() failed {_STOP_TRIES} times ({board.stop_error.decode()}).")

    @property
    def _allowed(self) -> float:
        return self._orders.settings.allowed_seconds(self._slowest_step)

    def _hold_from(self, moment: float) -> None:
        self._acted_at, self._board.deadline = moment, moment + self._allowed

    def _next_request(self, connection: Connection) -> tuple[Any, ...]:
        """Empty, if it is time to end."""
        board = self._board
        self._announce(Phase.WAITING, "The learner's next action")
        while not board.asked and os.getppid() == self._watchdog:
            if time.monotonic() > board.deadline:
                board.overdue = True
                raise SaferlError(board.lateness.decode())
            if select.select([connection], [], [], LOOK_SECONDS)[0]:
                return tuple(connection.recv())
        return ()

    def _announce(self, phase: Phase, what: str) -> None:
        self._board.lateness = (
            f"{what} took over {self._allowed:.3g} seconds, counted from the last action. Find "
            "where it hangs, or raise env.step_seconds."
        ).encode()
        self._board.phase = phase

    @contextmanager
    def _in(self, phase: Phase, what: str) -> Iterator[None]:
        self._announce(phase, what)
        self._interruptible = True
        try:
            yield
        finally:
            self._interruptible = False
        if self._interrupted:  # and a bare `except` has swallowed it
            raise _Interruption

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            self._interruptible, self._interrupted = False, True
            raise _Interruption

    @contextmanager
    def _noting_the_cause(self) -> Iterator[None]:
        """The first one alone."""
        try:
            yield
        except _Interruption:
            return  # the watchdog knows why it interrupted
        except BaseException as error:
            text = f"{self._orders.task.id} raised:\n{traceback.format_exc()}"
            text = str(error) if isinstance(error, SaferlError) else text
            self._board.cause = self._board.cause or text.encode()[1 - _CAUSE_BYTES :]

    def _end(self) -> None:
        board = self._board
        if hasattr(self, "_hardware"):
            if board.moving:
                with self._noting_the_cause():
                    self.stop()
            board.phase = Phase.STOPPING
            board.deadline = time.monotonic() + self._orders.stop_seconds
            if not board.moving:  # or else a new driver must take over at once
                with self._noting_the_cause():
                    self._hardware.close()
        board.phase = Phase.STOPPING
        board.deadline = time.monotonic() + _EXIT_SECONDS * (not board.moving)


def _go_silent_if_unheard(error: BaseException) -> None:
    """Once the terminal is gone, a `print` in stop() raises before the brake is reached."""
    if isinstance(error, OSError) and error.errno in (errno.EIO, errno.EPIPE):
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
