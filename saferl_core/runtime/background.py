"""Work for a second core. Its result is the same if there is none."""

import os
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import numpy as np

from saferl_core.common.children import Child
from saferl_core.common.host import CORES_VARIABLE, cores
from saferl_core.runtime.process import prepared
from saferl_core.runtime.state import capture, restore

T = TypeVar("T")


class Snapshot(Generic[T]):
    """A copy of a network as plain arrays, which can be sent to another process."""

    def __init__(self, item: T, build: Callable[[Any], T], spec: Any) -> None:
        self._build, self._spec, self._state = build, spec, capture(item, np.copy)

    def open(self) -> T:
        return self.fill(self._build(self._spec))

    def fill(self, item: T) -> T:
        restore(item, self._state, np.asarray)
        return item


class Background(Generic[T]):
    """Begins `work` in another process, or else leaves it until its result is asked for.

    Either way it has random numbers of its own, from `seed`.
    """

    def __init__(self, work: Callable[[], T], seed: int, elsewhere: bool = True) -> None:
        self._work, self._seed, self._child = work, seed, None
        if elsewhere and cores() > 1:
            self._child = Child("A helper", f"Set {CORES_VARIABLE}=1 to do without one.")
            self._close = weakref.finalize(self, self._child.close)
            self._child.start(_serve, work, seed)

    def result(self) -> T:
        if self._child is None:
            return _do(self._work, self._seed)
        try:
            result: T = self._child.receive()
            return result
        finally:
            self._close()


def _do(work: Callable[[], T], seed: int) -> T:
    with prepared(seed):
        return work()


def _serve(connection: Connection, work: Callable[[], Any], seed: int) -> None:
    def end_with_the_stage() -> None:
        connection.poll(None)
        os._exit(0)

    (watch := threading.Thread(target=end_with_the_stage, daemon=True)).start()
    connection.send(_do(work, seed))
    watch.join()
