"""Driving a job to its end, so that no way of stopping loses more than a checkpoint's interval."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from saferl_core.common.errors import STOP_SIGNALS, Diverged, SaferlError, Stopped, handling
from saferl_core.common.records import Point
from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.runtime.job import Job
from saferl_core.runtime.progress import Progress
from saferl_core.runtime.state import NotFinite


@contextmanager
def _deferred_stop(wanted: bool) -> Iterator[list[int]]:
    """Note the first signal, to be acted on between two pieces of work. A second acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received:
            raise Stopped("Stopped at once. Run again to go on from the last checkpoint.")
        received.append(number)

    with handling(STOP_SIGNALS if wanted else (), note):
        yield received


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
    with (
        _deferred_stop(not job.drives_a_machine) as stop,
        Progress(title, job.total, job.unit, job.done) as progress,
    ):
        while not job.finished:
            try:
                job.advance()
                if stop or job.wants_checkpoint(time.monotonic() - saved >= interval):
                    checkpoints.save(job)
                    saved = time.monotonic()
            except (Diverged, NotFinite) as error:
                what = f"The {error} loss" if isinstance(error, Diverged) else "A weight"
                raise SaferlError(
                    f"{what} is not finite after {job.done:,} {job.unit} of {title}. The last good "
                    "checkpoint is kept. Lower the learning rate or the reward scale."
                ) from error
            if stop:
                raise Stopped(f"Stopped at {job.done:,} {job.unit}. Run again to go on from here.")
            points = job.curve.points
            if len(points) > reported:
                report(points[reported:])
                reported = len(points)
            progress.update(job.done, points[-1] if points else {})
