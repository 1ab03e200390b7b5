"""Who may run a stage, and whose checkpoints are whose."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError
from saferl_core.common.workspace import Workspace


def _try_lock(workspace: Workspace, name: str) -> FileLock | None:
    lock = FileLock(workspace.state / "locks" / name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


@contextmanager
def sole_writer(workspace: Workspace, stage: str) -> Iterator[None]:
    """Killing dvc alone leaves its stage running, and two copies would write the same files."""
    place = hashlib.sha256(bytes(workspace.data.resolve().parent)).hexdigest()[:12]
    lock = _try_lock(workspace, f"{stage}-in-{place}")
    if lock is None:
        raise SaferlError(
            f"{stage} is already running in this folder. Wait for it, or stop that process: "
            f"under DVC it is `python -m stages.{stage}`."
        )
    try:
        yield
    finally:
        lock.release()


@contextmanager
def resume_folder(workspace: Workspace, stage: str, key: str) -> Iterator[Path]:
    """The checkpoints of this key. Experiments that run the same stage at once get one each."""
    copy = 0
    while not (lock := _try_lock(workspace, name := f"{stage}-{key}-{copy}")):
        copy += 1
    try:
        yield workspace.state / "resume" / name
    finally:
        lock.release()
