"""Minari data sets, in HDF5 or Arrow form."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.arrays import hdf5_array
from saferl_core.datasets.importers.source import Chunk, Source, check_size
from saferl_core.datasets.parquet import to_numpy

_PER_STEP = {
    "actions": "action",
    "rewards": "reward",
    "terminations": "terminated",
    "truncations": "truncated",
}


def minari_folder(path: Path) -> Path | None:
    """The folder with metadata.json, if `path` is a Minari data set or its main file."""
    inside = path.name in ("metadata.json", "main_data.hdf5")
    candidates = [path.parent] if inside else [path / "data", path]
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def open_minari(folder: Path) -> Source:
    metadata = json.loads((folder / "metadata.json").read_bytes())
    check_size(folder, metadata["total_steps"], 1)
    space, form = json.loads(metadata["observation_space"]), metadata.get("data_format", "hdf5")
    episodes = _hdf5_episodes(folder) if form == "hdf5" else _arrow_episodes(folder, form)
    chunks = _chunks(folder, episodes, space, metadata["total_steps"])
    first = next(chunks)
    sizes = first["obs"].shape[1], first["action"][0].size
    return Source(folder, list(first), *sizes, itertools.chain([first], chunks), "step", True)


def _hdf5_episodes(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / "main_data.hdf5"

    def read(group: h5py.Group, name: str) -> Any:
        item = hdf5_array(path, group, name)
        if isinstance(item, h5py.Dataset):
            return item[()]
        return {key: read(item, key) for key in item if name != "infos" or key == "cost"}

    with h5py.File(path, "r") as file:
        numbers = [int(m[1]) for name in file if (m := re.fullmatch(r"episode_(\d+)", name))]
        for number in sorted(numbers):
            yield read(file, f"episode_{number}")


def _arrow_episodes(folder: Path, form: str) -> Iterator[dict[str, Any]]:
    def read(column: pa.ChunkedArray) -> Any:
        if not pa.types.is_struct(column.type):
            return to_numpy(column)
        return {f.name: read(part) for f, part in zip(column.type, column.flatten(), strict=True)}

    for number in sorted(int(path.name) for path in folder.iterdir() if path.name.isdigit()):
        files = sorted(map(str, (folder / str(number)).glob(f"*.{form}")))
        table = pyarrow.dataset.dataset(files, format=form).to_table()
        episode = {name: read(table[name]) for name in table.column_names}
        # Every column is padded to the observations' length.
        yield episode | {name: episode[name][:-1] for name in _PER_STEP}


def _flat(values: Any, space: dict[str, Any]) -> np.ndarray:
    if space["type"] == "Dict":
        return np.hstack([_flat(values[key], item) for key, item in space["subspaces"].items()])
    if space["type"] != "Box":
        raise ValueError(f"its observations are a {space['type']}, not a Box or a Dict of them")
    return np.reshape(values, (len(values), -1))


def _chunks(
    folder: Path, episodes: Iterator[dict[str, Any]], space: dict[str, Any], declared: int
) -> Iterator[Chunk]:
    start = 0
    for number, episode in enumerate(episodes):
        obs = _flat(episode["observations"], space)
        chunk = {ours: np.asarray(episode[theirs]) for theirs, ours in _PER_STEP.items()}
        steps = len(chunk["reward"])
        if "cost" in episode.get("infos", {}):
            cost = episode["infos"]["cost"]
            chunk["cost"] = cost[1:] if len(cost) == steps + 1 else cost  # the first is the reset's
        chunk |= {"obs": obs[:-1], "next_obs": obs[1:], "episode": np.full(steps, number)}
        yield chunk | {"place": start + np.arange(steps)}
        start += steps
    if start != declared or not start:
        raise SaferlError(f"{folder} holds {start:,} of its {declared:,} steps. Copy it again.")
