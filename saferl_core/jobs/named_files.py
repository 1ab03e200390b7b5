"""The files that a `kwargs` or the user's code names, with what lies beside them.

MuJoCo, HDF5 and Arrow open files without Python's knowledge, so only their names give them away.
"""

import ast
import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from saferl_core.common.files import files_under
from saferl_core.common.installation import is_users
from saferl_core.common.opened_files import is_system_file
from saferl_core.common.records import DATA, STAGES

# Beyond either, a folder is a general one such as Downloads, and not that of one model.
_MOST_FILES_BESIDE = 2000
_MOST_BYTES_BESIDE = 1_000_000_000
_LONGEST_NAME = 1000  # characters
_LONGEST_TEXT = 10_000_000  # bytes of a file that is searched for the names of its neighbours
_PROJECT_FILES = ("params.yaml", "dvc.yaml", "dvc.lock")


def paths_in(kwargs: Any) -> Iterator[Path]:
    """Each text in it that names an existing file or folder of the user's."""
    if isinstance(kwargs, Mapping):
        kwargs = list(kwargs.values())
    if isinstance(kwargs, list | tuple):
        for item in kwargs:
            yield from paths_in(item)
    elif isinstance(kwargs, str):
        yield from _matches(glob.escape(kwargs), Path.cwd()) or _matches(kwargs, Path.cwd())


def named_files(kwargs: Any, modules: Iterable[Path], folders: Iterable[Path] = ()) -> set[Path]:
    """A name may be relative to the project, to a module that holds it, or to one of `folders`."""
    found: set[Path] = set()
    for path in paths_in(kwargs):
        found.update(files_under(path) if path.is_dir() else _with_its_neighbours(path))
    for module in (module for module in modules if module.suffix == ".py"):
        for pattern in _patterns_in(module):
            for start in {Path.cwd(), module.parent, module.parent.parent, *folders}:
                for path in _matches(pattern, start):
                    files = _small_folder(path) if path.is_dir() else _with_its_neighbours(path)
                    found.update(files or ())
    return {file for file in found if not _is_a_result(file)}


def _matches(pattern: str, start: Path) -> list[Path]:
    # A pattern with no letter, such as that of f"{a}.{b}", would match anything.
    if len(pattern) > _LONGEST_NAME or "\0" in pattern or not any(map(str.isalpha, pattern)):
        return []
    names = glob.glob(os.path.expanduser(pattern), root_dir=start)  # noqa: PTH111, PTH207
    paths = [Path(os.path.abspath(start / name)) for name in sorted(names)]  # noqa: PTH100
    return [path for path in paths if _may_be_an_input(path)]


def _may_be_an_input(path: Path) -> bool:
    holds_the_project = Path.cwd().is_relative_to(path)
    is_the_systems = is_system_file(path / "_") or not is_users(path)
    return (path.is_file() or path.is_dir()) and not holds_the_project and not is_the_systems


def _patterns_in(module: Path) -> set[str]:
    """Its string literals. In an f-string, each value stands for any text."""
    patterns = set()
    with suppress(SyntaxError, ValueError):  # importing it will report that
        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                patterns.add(glob.escape(node.value))
            elif isinstance(node, ast.JoinedStr):
                pieces = [
                    glob.escape(str(piece.value)) if isinstance(piece, ast.Constant) else "*"
                    for piece in node.values
                ]
                # Without a folder or a suffix it is a label, such as f"joint{number}".
                if any(mark in "".join(pieces) for mark in "./"):
                    patterns.add("".join(pieces))
    return patterns


def _with_its_neighbours(file: Path) -> list[Path]:
    """A model's file includes others, and its meshes."""
    if _may_be_an_input(file.parent) and (folder := _small_folder(file.parent)) is not None:
        return [file, *folder]
    found, waiting = [], [file]
    while waiting:
        found.append(path := waiting.pop())
        for neighbour in _mentioned_by(path):
            if neighbour.is_dir():
                found += _small_folder(neighbour) or ()
            elif neighbour not in found + waiting:
                waiting.append(neighbour)
    return found


def _mentioned_by(file: Path) -> list[Path]:
    text = file.read_bytes() if file.stat().st_size < _LONGEST_TEXT else b""
    neighbours = (path for path in file.parent.iterdir() if _may_be_an_input(path))
    return [path for path in neighbours if os.fsencode(path.name) in text]


def _small_folder(folder: Path) -> list[Path] | None:
    """Its files, unless they are too many."""
    walk = (Path(place, name) for place, _, names in os.walk(folder) for name in names)
    if len(list(islice(walk, _MOST_FILES_BESIDE + 1))) > _MOST_FILES_BESIDE:
        return None
    files = [file for file in files_under(folder) if not _is_a_result(file)]
    return files if sum(file.stat().st_size for file in files) < _MOST_BYTES_BESIDE else None


def _is_a_result(file: Path) -> bool:
    """Or another file that a run changes by itself."""
    inner = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
    in_a_stage = any(it.name in STAGES and it.parent.name == DATA.name for it in inner.parents)
    is_state = not {".saferl", ".git", ".dvc"}.isdisjoint(inner.parts)
    return in_a_stage or is_state or str(inner) in _PROJECT_FILES
