"""Hashes of values, files and folders."""

import ast
import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from saferl_core.common.files import FORMAT_VERSION, files_under

MISSING = "missing"
_FILE_DIGITS = 16


def digest(content: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def file_hash(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def tree_hash(path: Path, without: tuple[str, ...] = ()) -> str:
    """Of a file, or of a folder's files and their names. `without` are names to leave out."""
    found = hashlib.sha256()
    for file in files_under(path):
        name = file.relative_to(path)
        if not any(part in without for part in name.parts):
            found.update(name.as_posix().encode() + bytes.fromhex(file_hash(file)))
    return found.hexdigest()


def content_hash(path: Path, version: int = FORMAT_VERSION) -> str:
    """Of a file. A module's comments and layout do not count. `version` is the format of the
    record that it is compared with."""
    if not path.is_file():
        return MISSING
    found = _module_hash(path.read_bytes(), version) if path.suffix == ".py" else file_hash(path)
    return found[:_FILE_DIGITS]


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
