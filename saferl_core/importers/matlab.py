"""MATLAB's .mat files, up to version 7."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io

from saferl_core.common.errors import SaferlError
from saferl_core.importers.named_arrays import open_named_arrays
from saferl_core.importers.source import (
    Options,
    Source,
    check_size,
    check_unpacked,
    plain,
)

_HEADER, _COMPRESSED = 128, 15  # bytes, and the type of an element
_V4_HEADER = 20  # bytes
_PIECE = 1 << 14  # bytes, which unpack to 17 MB at most
_DEEPEST = 8  # structs within structs


def open_mat(path: Path, options: Options) -> Source:
    """A variable is a column, and a matrix a column of vectors. A struct's fields are named a.b."""
    _require_bounded(path)
    arrays = dict(_arrays(scipy.io.loadmat(path, simplify_cells=True), ""))
    wanted = {plain(name) for names in options.mapped.values() for name in names}
    if not arrays:
        raise SaferlError(
            f"{path} is a MATLAB file without arrays of numbers. Save a table, timetable or "
            "timeseries as CSV, with writetable."
        )
    if wanted and all(map(str.isdecimal, wanted)) and len(arrays) == 1:
        (matrix,) = map(np.atleast_2d, arrays.values())
        columns = matrix.T if len(matrix) >= matrix.shape[1] else matrix
        arrays = {str(at): column for at, column in enumerate(columns)}
    return open_named_arrays(path, arrays, options)


def is_version_4(start: bytes) -> bool:
    """It has no signature. It begins with five integers, and then a variable's name."""
    for order in "<>" if len(start) > _V4_HEADER else ():
        kind, rows, columns, is_complex, length = struct.unpack(f"{order}5i", start[:_V4_HEADER])
        name = start[_V4_HEADER : _V4_HEADER + max(length, 0)]
        is_sound = 0 <= kind < 5000 and min(rows, columns) >= 0 and is_complex in (0, 1)
        if is_sound and re.fullmatch(rb"[A-Za-z]\w*\0", name):
            return True
    return False


def _arrays(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict | list) and depth < _DEEPEST:
        for key, part in value.items() if isinstance(value, dict) else enumerate(value, 1):
            if not str(key).startswith("__"):
                yield from _arrays(part, f"{name}.{key}".lstrip("."), depth + 1)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size:
        yield name, value


def _require_bounded(path: Path) -> None:
    """Each variable is packed alone, and nothing says how large it is until it is unpacked."""
    check_unpacked(path, size := path.stat().st_size)
    with path.open("rb") as file:
        if is_version_4(file.read(_HEADER)):  # which packs nothing
            _require_small(path, path)
            return
        file.seek(0)
        order = "<" if file.read(_HEADER).endswith(b"IM") else ">"
        while len(tag := file.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            if file.tell() + length > path.stat().st_size:
                raise EOFError("it ends within a variable")
            unpacker = zlib.decompressobj()
            for start in range(0, length, _PIECE):
                piece = file.read(min(_PIECE, length - start))
                if kind == _COMPRESSED:
                    check_unpacked(path, size := size + len(unpacker.decompress(piece)))
        for _, variable in scipy.io.matlab.varmats_from_mat(file):
            with suppress(TypeError):  # an object, such as a datetime, has no shape and is not read
                _require_small(path, variable)


def _require_small(path: Path, content: Path | BinaryIO) -> None:
    for _, shape, kind in scipy.io.whosmat(content):
        values = int(np.prod(shape, dtype=float))
        check_size(path, values, 1)
        if kind != "sparse":
            check_unpacked(path, 8 * values)
