"""Driving a job to its end, so that no way of stopping loses more than a checkpoint's interval."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from saferl_core.common.errors import Diverged, SaferlError
from saferl_core.common.records import Point
from saferl_core.pipeline.checkpoints import Checkpoints
from saferl_core.pipeline.job import Job
from saferl_core.pipeline.progress import Progress
from saferl_core.pipeline.state import NotFinite

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(SaferlError):
    """By Ctrl-C or SIGTERM."""


@contextmanager
def _deferred_stop() -> Iterator[list[int]]:
    """Note the first signal, to be acted on between two pieces of work. A second acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received:
            raise Stopped("Stopped at once. dvc repro goes on from the last checkpoint.")
        received.append(number)

    before = [signal.signal(number, note) for number in _STOP_SIGNALS]
    try:
        yield received
    finally:
        for number, handler in zip(_STOP_SIGNALS, before, strict=True):
            signal.signal(number, handler)


def drive(
    title: str,
    job: Job,
    checkpoints: Checkpoints,
    interval: float,
    report: Callable[[list[Point]], None],
) -> None:
    if checkpoints.restore(job):
        print(f"{title}: resuming at {job.done:,} of {job.total:,} {job.unit}.")
    saved, reported = time.monotonic(), 0
    with _deferred_stop() as stop, Progress(title, job.total, job.unit, job.done) as progress:
        while not job.finished:
            try:
                job.advance()
                if stop or time.monotonic() - saved >= interval:
                    checkpoints.save(job)
                    saved = time.monotonic()
            except (Diverged, NotFinite) as error:
                what = f"The {error} loss" if isinstance(error, Diverged) else "A weight"
                raise SaferlError(
                    f"{what} is not finite after {job.done:,} {job.unit} of {title}. The last good "
                    "checkpoint is kept. Lower the learning rate or the reward scale."
                ) from error
            if stop:
                raise Stopped(f"Stopped at {job.done:,} {job.unit}. dvc repro goes on from here.")
            points = job.curve.points
            if len(points) > reported:
                report(points[reported:])
                reported = len(points)
            progress.update(job.done, points[-1] if points else {})
