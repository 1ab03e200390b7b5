"""Writes that either happen whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError

FORMAT_VERSION = 5  # of transitions, models and records
PACKAGE = Path(__file__).resolve().parent.parent


@contextmanager
def atomic(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. A `durable` file also
    outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        if durable:
            sync(partial)
        partial.replace(path)
        if durable:
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """A file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(*folders: Path) -> None:
    """Those that a killed process left. Nothing else may be writing there."""
    for folder in folders:
        for path in folder.rglob(".*.partial"):
            path.unlink()


def write_json(path: Path, content: Any, durable: bool = False) -> None:
    with atomic(path, durable) as partial:
        partial.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", "utf-8")


def files_under(path: Path) -> list[Path]:
    """The file itself, or a folder's files in a fixed order, through links and without bytecode."""
    if path.is_file():
        return [path]
    found, visited = [], set()
    for folder, folders, names in os.walk(path, followlinks=True):
        visited.add(Path(folder).resolve())
        fresh = (name for name in folders if Path(folder, name).resolve() not in visited)
        folders[:] = sorted(name for name in fresh if name != "__pycache__")
        found += [Path(folder, name) for name in names]
    return sorted(filter(Path.is_file, found))


def check_version(path: Path, found: object) -> None:
    if not isinstance(found, int) or not 1 <= found <= FORMAT_VERSION:
        raise SaferlError(
            f"{path} has format version {found}, and this saferl reads up to {FORMAT_VERSION}. "
            "Upgrade saferl."
        )
