"""Files of named arrays with a row for each step: DSRL, D4RL, d3rlpy and NPZ."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.host import require_memory
from saferl_core.importers.alignment import blank_rows_at_the_end, require_filled
from saferl_core.importers.source import (
    VECTORS,
    Chunk,
    Source,
    check_size,
    chunk_rows,
    field_named,
    ignored_note,
    require_fields,
)


def hdf5_array(path: Path, group: h5py.Group, name: str) -> Any:
    """A member that is really stored in this file."""
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise SaferlError(f"{path}: {name} is missing, or a link. Store the data in the file.")
    item = group[name]
    if isinstance(item, h5py.Dataset):
        if item.is_virtual or item.external:
            raise SaferlError(f"{path}: {name} is stored elsewhere. Store the data in the file.")
        if item.shape:
            check_size(path, item.shape[0], math.prod(item.shape[1:]))
            if item.size and not item.id.get_storage_size():
                raise SaferlError(f"{path}: {name} was never written. Save the file again.")
    return item


def hdf5_names(file: h5py.File) -> list[str]:
    """Of its arrays, within groups too."""
    names: list[str] = []
    file.visititems(
        lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None
    )
    return names


def open_hdf5(path: Path) -> Source:
    file = h5py.File(path, "r")
    if "num_episodes" in file and "observations_0" in file:
        return _open_d3rlpy(path, file)
    arrays = {name: hdf5_array(path, file, name) for name in file if field_named(name)}
    found = [name for name in file if name != "metadata"]
    if not {"obs", "action"} <= set(map(field_named, found)):
        found = hdf5_names(file)
    arrays = {name: array for name, array in arrays.items() if name in found}
    source = _from_arrays(path, arrays, found)
    source.cost_is_optional = True  # DSRL without its costs is D4RL
    return source


def _open_d3rlpy(path: Path, file: h5py.File) -> Source:
    """A dump of its replay buffer, with arrays for each episode."""

    def episode(number: int) -> Chunk:
        named = {"obs": "observations", "action": "actions", "reward": "rewards"}
        rows = {field: hdf5_array(path, file, f"{name}_{number}") for field, name in named.items()}
        size = sum(array.nbytes for array in rows.values())
        require_memory(size, f"Episode {number} of {path}", "Save shorter episodes.")
        terminated = bool(hdf5_array(path, file, f"terminated_{number}")[()])
        last = np.arange(len(rows["obs"])) == len(rows["obs"]) - 1
        ends = {"terminated": last & terminated, "truncated": last & (not terminated)}
        return {field: array[()] for field, array in rows.items()} | ends

    def chunks(start: int = 0) -> Iterator[Chunk]:
        for rows in map(episode, range(int(hdf5_array(path, file, "num_episodes")[()]))):
            yield rows | {"place": np.arange(start, start := start + len(rows["obs"]))}

    first = episode(0)
    sizes = [math.prod(first[field].shape[1:]) for field in ("obs", "action")]
    return Source(path, [*first], sizes[0], sizes[1], chunks(), cost_is_optional=True)


class NpzArray:
    """A member of an NPZ file, read front to back without holding it whole."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, name: str) -> None:
        self._stream, formats = archive.open(name), np.lib.format
        first = formats.read_magic(self._stream) == (1, 0)
        read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        self.shape, self._by_columns, self.dtype = read(self._stream)
        self._path = path
        self._whole: np.ndarray | None = None
        if self.dtype.hasobject:
            raise SaferlError(
                f"{path}: {name} is a pickle, which we never load. Save plain arrays."
            )

    def __getitem__(self, rows: slice) -> np.ndarray:
        if not self._by_columns:
            count = len(range(*rows.indices(self.shape[0])))
            return self._read((count, *self.shape[1:]))
        if self._whole is None:  # its rows are not stored together
            size = math.prod(self.shape) * self.dtype.itemsize
            require_memory(size, str(self._path), "Save it with np.ascontiguousarray.")
            self._whole = self._read(self.shape[::-1]).T
        return self._whole[rows]

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        content = self._stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(content, self.dtype).reshape(shape)


def npz_arrays(path: Path) -> tuple[list[str], Callable[[str], NpzArray]]:
    """Their names, and a function that opens one."""
    archive = zipfile.ZipFile(path)
    members = {name.removesuffix(".npy"): name for name in archive.namelist()}
    return list(members), lambda name: NpzArray(path, archive, members[name])


def open_npz(path: Path) -> Source:
    names, open_array = npz_arrays(path)
    arrays = {name: open_array(name) for name in names if field_named(name)}
    source = _from_arrays(path, arrays, names)
    if {"obs", "next_obs", "action", "reward", "cost", "done"} == set(arrays):
        source.action_units = "unit"
        source.assumptions.append(
            "This is OmniSafe's layout, so actions were taken as scaled to ±1, and clipped to that."
        )
    return source


def _from_arrays(path: Path, named: Mapping[str, Any], found: list[str]) -> Source:
    arrays = {str(field_named(name)): array for name, array in named.items()}
    if len(arrays) < len(named):
        raise SaferlError(f"{path}: two of {sorted(named)} mean the same. Keep one.")
    require_fields(path, arrays, found)
    for name, array in arrays.items():
        if not getattr(array, "shape", None) or array.dtype.kind not in "biuf":
            raise SaferlError(f"{path}: {name} is not an array of numbers. Flatten it into one.")
    rows, widths = arrays["obs"].shape[0], {n: math.prod(a.shape[1:]) for n, a in arrays.items()}
    for name, array in arrays.items():
        check_size(path, array.shape[0], widths[name])
        if array.shape[0] != rows or (name not in VECTORS and widths[name] != 1):
            raise SaferlError(
                f"{path}: {name} has the shape {array.shape}, beside {rows:,} observations. "
                "Every array needs one row a step."
            )

    def chunks() -> Iterator[Chunk]:
        size, blank = chunk_rows(widths["obs"]), 0
        for start in range(0, rows, size):
            chunk = {name: array[start : start + size] for name, array in arrays.items()}
            chunk["place"] = np.arange(start, min(start + size, rows))
            blank = blank_rows_at_the_end(chunk, blank)
            yield chunk
        require_filled(path, rows, blank)

    notes = ignored_note([name for name in found if name not in named])
    return Source(path, arrays.keys(), widths["obs"], widths["action"], chunks(), assumptions=notes)
