"""What code imports, read from its source, so that the answer is the same in any process."""

import ast
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path

from saferl_core.common.files import PACKAGE
from saferl_core.common.installation import is_users


@dataclass
class Imports:
    files: set[Path] = field(default_factory=set)  # the user's modules
    versions: dict[str, str] = field(default_factory=dict)  # of installed distributions


def users_imports(modules: Iterable[str]) -> Imports:
    """Of these modules, which must be on the path, and of all that they import in turn."""
    found, waiting, seen = Imports(), list(modules), set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        top = name.partition(".")[0]
        if top == PACKAGE.name or top in sys.stdlib_module_names:
            continue
        places = list(_places(name))
        if places and not is_users(places[0]):
            found.versions |= versions_of(_providers().get(top, ()))
            continue
        for depth, file in enumerate(places, 1):
            if file.is_file() and file not in found.files:
                found.files.add(file)
                package = name.split(".")[: depth if file.stem == "__init__" else depth - 1]
                if file.suffix == ".py":
                    waiting += _imported_by(file.read_bytes(), tuple(package))
    return found


def our_imports(modules: Iterable[str]) -> set[Path]:
    """The files of these modules of ours, and of all of ours that they import in turn."""
    found, waiting = set(), list(modules)
    while waiting:
        top, *inner = waiting.pop().split(".")
        if top != PACKAGE.name:
            continue
        # The last part of `from a.b import c` may be a module or a name.
        for parts in (inner, inner[:-1]):
            file = PACKAGE.joinpath(*parts).with_suffix(".py")
            if file.is_file() and file not in found:
                found.add(file)
                waiting += _imported_by(file.read_bytes(), ())
    return found


def versions_of(names: Iterable[str]) -> dict[str, str]:
    return {name: version for name in names if (version := _version(name))}


def _places(name: str) -> Iterator[Path]:
    """The file, or folder, of each part of a dotted name that is a module."""
    top, *inner = name.split(".")
    spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
    for part in [*inner, None]:
        if spec is None:
            return
        folders = list(spec.submodule_search_locations or ())
        if (spec.has_location and spec.origin) or folders:
            yield Path(spec.origin or folders[0]).resolve()
        spec = PathFinder.find_spec(part, folders) if part and folders else None


@cache  # a stage asks several times
def _imported_by(code: bytes, package: tuple[str, ...]) -> tuple[str, ...]:
    names: list[str] = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*base, *filter(None, [node.module])]
            names += [".".join([*module, alias.name]) for alias in node.names]
    return tuple(names)


@cache
def _providers() -> dict[str, list[str]]:
    return dict(packages_distributions())


@cache
def _version(name: str) -> str | None:
    return next((found.version for found in distributions(name=name)), None)
