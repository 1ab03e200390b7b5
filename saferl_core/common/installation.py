"""Which files are the user's own, and which are installed."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

from saferl_core.common.files import PACKAGE


def is_users(file: Path) -> bool:
    """Whether it is neither installed nor ours."""
    return file.is_absolute() and not any(map(file.resolve().is_relative_to, _installed_folders()))


def lies_in(file: Path, folder: Path) -> bool:
    return file.resolve().is_relative_to(folder.resolve())


@cache
def _installed_folders() -> list[Path]:
    folders = [site.getusersitepackages(), *site.getsitepackages(), sysconfig.get_path("stdlib")]
    # A system's Python has a prefix such as /usr, where a robot's models may lie too.
    folders += [
        prefix for prefix in (sys.prefix, sys.base_prefix) if prefix not in ("/usr", "/usr/local")
    ]
    return [Path(folder).resolve() for folder in folders] + [PACKAGE]
