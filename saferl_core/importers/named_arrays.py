"""Arrays under names of the user's own, as the columns of one table: MATLAB, HDF5 and NPZ."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from saferl_core.common.errors import SaferlError
from saferl_core.common.host import require_memory
from saferl_core.importers.arrays import hdf5_array, hdf5_names, npz_arrays
from saferl_core.importers.arrow import open_batches
from saferl_core.importers.source import (
    MissingColumnError,
    Options,
    Source,
    check_size,
    field_named,
    listed,
    plain,
)


def open_named_arrays(path: Path, arrays: Mapping[str, np.ndarray], options: Options) -> Source:
    """A vector is a column, and a matrix a column of vectors."""
    wanted = _wanted(options)
    asked = {n: a for n, a in arrays.items() if (plain(n) in wanted if wanted else field_named(n))}
    rows = max(min((asked or arrays).values(), key=np.ndim).shape)
    if odd := [name for name, array in asked.items() if rows not in array.shape]:
        raise SaferlError(f"{path}: {listed(odd)} must have {rows:,} rows, as the others do.")
    table = {}
    for name, array in arrays.items():
        if rows in array.shape:
            check_size(path, rows, array.size // rows)
            flat = np.moveaxis(array, array.shape.index(rows), 0).astype(float).ravel()
            table[name] = pa.FixedSizeListArray.from_arrays(flat, len(flat) // rows)
    return open_batches(path, [*table], [pa.record_batch(table)], options)


def open_mapped_hdf5(path: Path, options: Options) -> Source:
    """An array within a group is named group/array."""
    with h5py.File(path, "r") as file:
        names = hdf5_names(file)
        stored = {name: hdf5_array(path, file, name) for name in _asked(path, names, options)}
        return _opened(path, stored, names, options)


def open_mapped_npz(path: Path, options: Options) -> Source:
    names, open_array = npz_arrays(path)
    return _opened(path, {n: open_array(n) for n in _asked(path, names, options)}, names, options)


def _asked(path: Path, names: list[str], options: Options) -> Iterator[str]:
    wanted = _wanted(options)
    if not options.partial and (missing := wanted - set(map(plain, names))):
        raise MissingColumnError(f"{path} has no array {min(missing)!r}. It has: {listed(names)}.")
    return (name for name in names if plain(name) in wanted or field_named(name))


def _opened(path: Path, stored: Mapping[str, Any], names: list[str], options: Options) -> Source:
    if not stored:
        raise MissingColumnError(f"{path} has none of those arrays. It has: {listed(names)}.")
    for name, array in stored.items():
        if not array.shape or array.dtype.kind not in "biuf":
            raise SaferlError(f"{path}: {name} is not an array of numbers. Flatten it into one.")
    size = 8 * sum(int(np.prod(array.shape, dtype=float)) for array in stored.values())
    require_memory(3 * size, f"Reading {path} whole", "Split it into several files.")
    if len(lengths := {array.shape[0] for array in stored.values()}) > 1:
        raise SaferlError(
            f"{path}: {listed(stored)} have {sorted(lengths)} rows. Each needs one row a step."
        )
    rows = {name: array[:].reshape(array.shape[0], -1) for name, array in stored.items()}
    table = {
        name: pa.FixedSizeListArray.from_arrays(values.astype(float).ravel(), values.shape[1])
        for name, values in rows.items()
    }
    return open_batches(path, [*table], [pa.record_batch(table)], options)


def _wanted(options: Options) -> set[str]:
    return {plain(name) for names in options.mapped.values() for name in names}
