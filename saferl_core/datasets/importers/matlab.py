"""MATLAB's .mat files, up to version 7."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.io

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.arrow import open_batches
from saferl_core.datasets.importers.source import (
    Options,
    Source,
    check_size,
    check_unpacked,
    field_named,
    listed,
    plain,
)

_HEADER, _COMPRESSED = 128, 15  # bytes, and the type of an element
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
    asked = {n: a for n, a in arrays.items() if (plain(n) in wanted if wanted else field_named(n))}
    rows = max(min((asked or arrays).values(), key=np.ndim).shape)
    if odd := [name for name, array in asked.items() if rows not in array.shape]:
        raise SaferlError(f"{path}: {listed(odd)} must have {rows:,} rows, as the others do.")
    table = {}
    for name, array in arrays.items():
        if rows in array.shape:
            flat = np.moveaxis(array, array.shape.index(rows), 0).astype(float).ravel()
            table[name] = pa.FixedSizeListArray.from_arrays(flat, len(flat) // rows)
    return open_batches(path, [*table], [pa.record_batch(table)], options)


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
    for _, shape, kind in scipy.io.whosmat(path):
        check_size(path, int(np.prod(shape, dtype=float)), 1)
        check_unpacked(path, 8 * int(np.prod(shape, dtype=float)) * (kind != "sparse"))
