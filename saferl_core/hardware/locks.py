"""One run at a time has a machine, and within it one driver."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError

RUN_LOCK = ".lock"  # a run may take it again, from the same thread
DRIVER_LOCK = ".driver"  # the watchdog's, so it outlasts a killed run until the machine has stopped
_WAIT_SECONDS = 1.0  # for a run that only looks whether the machine is free


@contextmanager
def locked(folders: Sequence[Path], name: str) -> Iterator[None]:
    with ExitStack() as held:
        for folder in sorted(folders):
            try:
                held.enter_context(
                    FileLock(folder / name, is_singleton=True).acquire(_WAIT_SECONDS)
                )
            except Timeout:
                raise SaferlError(
                    "Another run is driving the machine. Wait for it, or close the environment "
                    "that has it open."
                ) from None
        yield
