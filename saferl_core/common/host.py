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
    from joblib import cpu_count  # it brings NumPy, which reading params does not need

    return int(cpu_count())


def memory_problem(size: float, what: str, cure: str) -> tuple[bool, str]:
    """Whether `size` bytes are too many, and what to say if so."""
    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return (
        size > 0.8 * total,
        f"{what} needs {size / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f} GB. {cure}",
    )


def require_memory(size: float, what: str, cure: str) -> None:
    too_large, message = memory_problem(size, what, cure)
    if too_large:
        raise SaferlError(message)
