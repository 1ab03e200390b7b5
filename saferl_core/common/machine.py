"""How much of this machine a stage may use."""

import os
from pathlib import Path

import psutil

from saferl_core.common.errors import SaferlError

CORES_VARIABLE = "SAFERL_CORES"  # how a sweep hands each trial its share
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def cores() -> int:
    if CORES_VARIABLE in os.environ:
        return int(os.environ[CORES_VARIABLE])
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def require_memory(size: float, what: str, cure: str) -> None:
    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    if size > 0.8 * total:
        raise SaferlError(
            f"{what} needs {size / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f} GB. {cure}"
        )
