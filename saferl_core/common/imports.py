"""What the user's code imports, read from its source, so that the answer is the same in any
process."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path

from saferl_core.common.files import files_under
from saferl_core.common.user_code import is_users, lies_in


@dataclass
class Imports:
    files: set[Path] = field(default_factory=set)  # the user's modules
    packages: dict[str, Path] = field(default_factory=dict)  # the user's, outside the project
    versions: dict[str, str] = field(default_factory=dict)  # of installed distributions


def imports_of(modules: Iterable[str], source: Path) -> Imports:
    """`source` must be on the path. A package outside it and the project counts as a whole."""
    found, waiting, seen = Imports(), list(modules), set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        top = name.partition(".")[0]
        places = [] if top in ("saferl_core", *sys.stdlib_module_names) else list(_places(name))
        if places and not is_users(places[0]):
            found.versions |= versions_of(_providers().get(top, ()))
        elif places and _is_a_foreign_package(places[0], source):
            found.packages[top] = places[0] if places[0].is_dir() else places[0].parent
        else:
            for depth, file in enumerate(places, 1):
                if file.is_file() and file not in found.files:
                    found.files.add(file)
                    package = name.split(".")[: depth - (file.stem != "__init__")]
                    if file.suffix == ".py":
                        waiting += _imported_by(file.read_bytes(), tuple(package))
    return found


def versions_of(names: Iterable[str]) -> dict[str, str]:
    return {name: version for name in names if (version := _version(name))}


def file_hash(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def meaning_hash(path: Path) -> str:
    """As `file_hash`, but a module's comments and layout do not count."""
    return _module_hash(path.read_bytes()) if path.suffix == ".py" else file_hash(path)


@cache
def _module_hash(code: bytes) -> str:
    with suppress(SyntaxError, ValueError):  # of a draft that nothing imports
        code = ast.unparse(ast.parse(code)).encode()
    return hashlib.sha256(code).hexdigest()


def named_data(files: Iterable[Path], source: Path, more_text: str) -> list[Path]:
    """Files in `source` that are not code, and whose name or folder these modules mention."""
    text = more_text + "".join(
        file.read_text("utf-8", "replace") for file in files if file.suffix == ".py"
    )
    data = (f for f in files_under(source) if f.suffix != ".py") if source.is_dir() else ()
    return [
        file
        for file in data
        if file.name in text or any(part in text for part in file.relative_to(source).parts[:-1])
    ]


def _is_a_foreign_package(place: Path, source: Path) -> bool:
    is_package = place.is_dir() or place.stem == "__init__"
    return is_package and not lies_in(place, source) and not lies_in(place, Path.cwd())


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
