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

from saferl_core.common.files import FORMAT_VERSION, files_under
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


def tree_hash(path: Path, without: str = "") -> str:
    """Of a file, or of a folder's files and their names."""
    found = hashlib.sha256()
    for file in (file for file in files_under(path) if file.name != without):
        found.update(file.relative_to(path).as_posix().encode() + bytes.fromhex(file_hash(file)))
    return found.hexdigest()


def meaning_hash(path: Path, version: int = FORMAT_VERSION) -> str:
    """As `file_hash`, but a module's comments and layout do not count. `version` is that of the
    record which it is compared with."""
    if not path.exists():
        return "missing"
    return _module_hash(path.read_bytes(), version) if path.suffix == ".py" else file_hash(path)


@cache
def _module_hash(code: bytes, version: int) -> str:
    with suppress(SyntaxError, ValueError):  # of a draft that nothing imports
        tree = ast.parse(code)
        code = (ascii(_outline(tree)) if version > 3 else ast.unparse(tree)).encode()
    return hashlib.sha256(code).hexdigest()


def _outline(node: object) -> object:
    """Unlike `ast.dump` and `ast.unparse`, it is the same in each Python: new ones add fields that
    are empty for older code, and empty pieces to an f-string."""
    if isinstance(node, list):
        return [_outline(item) for item in node]
    if isinstance(node, ast.Constant):
        return [node.value]
    if isinstance(node, ast.JoinedStr):
        return ["f", *(piece for piece in map(_outline, node.values) if piece != [""])]
    if not isinstance(node, ast.AST):
        return node
    fields = sorted(
        (name, value) for name, value in ast.iter_fields(node) if value not in (None, [])
    )
    return [type(node).__name__, *((name, _outline(value)) for name, value in fields)]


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
