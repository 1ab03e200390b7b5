"""Who may run a stage, and whose checkpoints are whose."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import project_state


def _try_lock(name: str) -> FileLock | None:
    lock = FileLock(project_state() / "locks" / name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


@contextmanager
def sole_writer(stage: str) -> Iterator[None]:
    """Killing dvc alone leaves its stage running, and two copies would write the same files."""
    lock = _try_lock(f"{stage}-in-{hashlib.sha256(bytes(Path.cwd())).hexdigest()[:12]}")
    if lock is None:
        raise SaferlError(
            f"{stage} is already running in this folder. Wait for it, or stop that process: "
            f"it is `python -m stages.{stage}`."
        )
    try:
        yield
    finally:
        lock.release()


@contextmanager
def resume_folder(stage: str, key: str) -> Iterator[Path]:
    """The checkpoints of this key. Experiments that run the same stage at once get one each."""
    twin = 0
    while not (lock := _try_lock(name := f"{stage}-{key}-{twin}")):
        twin += 1
    try:
        yield project_state() / "resume" / name
    finally:
        lock.release()
