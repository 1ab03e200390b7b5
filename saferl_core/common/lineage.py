"""The DVC process that started this stage."""

import os
from pathlib import Path

import psutil

from saferl_core.common.errors import Stopped

_STAGE_VARIABLE = "DVC_STAGE"  # DVC sets it for a stage's command


def overseers() -> list[int]:
    """The processes whose end must stop a machine: this one, and any DVC above it."""
    if _STAGE_VARIABLE not in os.environ:
        return [os.getpid()]
    if (dvc := _dvc()) is None:
        raise Stopped("DVC has ended, so this stage drives no further. Run dvc repro to go on.")
    return [os.getpid(), dvc.pid]


def is_forced() -> bool:
    """Whether `dvc repro -f` or the like has started this stage. DVC does not tell it."""
    words = dvc.cmdline() if _STAGE_VARIABLE in os.environ and (dvc := _dvc()) else []
    if not any(Path(word).name == "dvc" for word in words[:3]):
        return False
    short = [word for word in words if word[:1] == "-" and word[1:].isalpha()]
    return "--force" in words or any("f" in word and "S" not in word for word in short)


def _dvc() -> psutil.Process | None:
    """Above any shell. Whoever adopts an orphan lies in another session."""
    for process in psutil.Process().parents():
        if os.getsid(process.pid) != os.getsid(0):
            return None
        if _STAGE_VARIABLE not in (process.as_dict(["environ"])["environ"] or {}):
            return process
    return None
