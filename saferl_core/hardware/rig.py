"""The learner's end of the line to the driver's process."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from saferl_core.common.children import Child, Died
from saferl_core.common.errors import MayBeMoving, SaferlError, Stopped, warn
from saferl_core.common.lineage import overseers
from saferl_core.common.task import Task
from saferl_core.envs.interface import CannotRender, Envs, Outcome
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware.driver import Orders, Stepped
from saferl_core.hardware.watchdog import Ended, ask_to_end, keep

STOP_SECONDS = 20.0  # that stop() may take, or env.step_seconds if that is longer
_SLOW_STOP_SECONDS = 3.0  # after which whoever stands by should know


class Rig(Envs):
    """Any fault ends the driver, which stops the machine first. Each later call raises."""

    count = 1

    def __init__(
        self, task: Task, settings: EnvSettings, keys: Sequence[str], folders: Sequence[Path]
    ) -> None:
        self.task, self.due = task, 0.0  # the time at which the next action is to leave
        self.ended: Ended | None = None
        self.moving = False  # from a reset until stop() is known to have returned
        self.steps = 0  # that were asked of the driver
        self.last: Stepped
        self._awaited = self._has_moved = self._was_slow = False
        stop_seconds = max(STOP_SECONDS, settings.step_seconds or 0)
        watched = overseers()
        self._watchdog = Child("The watchdog", "")
        try:
            self._watchdog.start(keep, Orders(task, settings, keys, stop_seconds), folders, watched)
            self.can_read: bool = self._receive()
        except BaseException:
            self._watchdog.close(stop_seconds)
            raise

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self.moving = self._has_moved = True
        self._send("reset", rows, seeds)
        return np.asarray(self._receive())

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self.steps += 1
        self._send("step", actions, self.due)

    def finish_step(self) -> Outcome:
        self.last = self._receive()
        return self.last.outcome

    def read(self, due: float) -> tuple[np.ndarray, float]:
        """The reading, and when it was taken."""
        self._send("read", due)
        return tuple(self._receive())

    def control(self, obs: np.ndarray, first: bool) -> np.ndarray:
        self._send("control", obs, first)
        return np.asarray(self._receive())

    def stop(self) -> None:
        """When this returns, the machine has stopped."""
        if self.moving and not self.ended:
            if self._awaited:
                self._receive()
            self._send("stop")
            self._mention_a_slow_stop()
            error, self.moving = self._receive(), False
            if error:
                warn(f"stop() raised {error}, and worked when it was called again.")

    def ask_to_end(self, at_once: bool) -> None:
        """It only sends signals, so a signal's handler may call it."""
        if not self.ended:
            ask_to_end(self._watchdog.pid, at_once)

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A real machine is not filmed.")

    def close(self) -> None:
        try:
            if not self.ended:
                self._send()
                while not self._take_last_word(self._next_message()):
                    pass
                assert self.ended is not None
                if self.ended.cause or self.ended.moving:
                    raise self.error()
        finally:
            self._watchdog.close()

    def error(self) -> SaferlError:
        """Why the driver has ended, and what is known of the machine."""
        assert self.ended is not None
        cause = self.ended.cause.rstrip() or "The run was interrupted."
        if self.ended.moving:
            why = self.ended.stop_error or "it never returned"
            return MayBeMoving(
                f"{cause}\nTHE MACHINE MAY BE MOVING, as no stop() succeeded ({why}). Stop it by "
                "hand."
            )
        said = f"{cause} The machine was stopped." if self._has_moved else cause
        if self.ended.cause:
            return SaferlError(said)
        return Stopped(f"{said} Run again to go on from the last episode.")

    def _send(self, *request: Any) -> None:
        if self.ended:
            raise self.error()
        self._awaited = True
        with suppress(Died):  # its last word is still to be read
            self._watchdog.send(*request)

    def _receive(self) -> Any:
        message, self._awaited = self._next_message(), False
        if self._take_last_word(message):
            raise self.error()
        return message

    def _next_message(self) -> Any:
        try:
            return self._watchdog.receive()
        except Died as error:
            cause = str(error).strip()
            return Ended(cause, False, True, self.moving, "its process is gone", self.steps)

    def _take_last_word(self, message: Any) -> bool:
        if isinstance(message, Ended):
            self.ended, self.moving = message, message.moving
        return self.ended is not None

    def _mention_a_slow_stop(self) -> None:
        if not self._was_slow and not self._watchdog.poll(_SLOW_STOP_SECONDS):
            self._was_slow = True
            warn(f"stop() has taken {_SLOW_STOP_SECONDS:g} seconds: the machine may be moving.")
