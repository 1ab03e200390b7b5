"""Minari data sets, in HDF5 or Arrow form."""

import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
from PIL import Image

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.parquet import to_numpy
from saferl_core.importers.arrays import hdf5_array
from saferl_core.importers.source import Chunk, Source, check_size, ignored_note

Space = dict[str, Any] | None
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
    # Minari would find missing spaces by making the task, which runs code that the file names.
    space = json.loads(metadata.get("observation_space", "null"))
    form = metadata.get("data_format", "hdf5")
    episodes = _hdf5_episodes(folder) if form == "hdf5" else _arrow_episodes(folder, form)
    sample = next(episodes, None)
    chunks = _chunks(
        folder,
        itertools.chain([sample] if sample else [], episodes),
        space,
        metadata["total_steps"],
    )
    first = next(chunks)
    assert sample is not None
    source = Source(
        *(folder, list(first), first["obs"].shape[1], first["action"][0].size),
        *(itertools.chain([first], chunks), "step"),
        cost_is_optional=True,
        assumptions=ignored_note(
            [f"infos/{key}" for key in sample.get("infos", {}) if key != "cost"]
        ),
        ordered=True,
    )
    if space is None or space["type"] == "Dict":
        named = _pieces(sample["observations"], space).items()
        source.parts = tuple((key, _flat(*piece).shape[1]) for key, piece in named)
    return source


def _hdf5_episodes(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / "main_data.hdf5"

    def read(group: h5py.Group, name: str) -> Any:
        item = hdf5_array(path, group, name)
        if isinstance(item, h5py.Dataset):
            return item[()]
        return {key: read(item, key) if name != "infos" or key == "cost" else None for key in item}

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


def _pieces(values: Any, space: Space) -> dict[str, tuple[Any, Space]]:
    """Of a Dict or a Tuple, in the order in which a task's are flattened."""
    if not isinstance(values, dict):
        return {}
    if space is None:
        return {key: (item, None) for key, item in sorted(values.items())}
    if space["type"] == "Dict":
        return {key: (values[key], item) for key, item in space["subspaces"].items()}
    stored = {int(key.removeprefix("_index_")): item for key, item in values.items()}
    return {str(at): (stored[at], item) for at, item in enumerate(space["subspaces"])}


def _flat(values: Any, space: Space) -> np.ndarray:
    if pieces := _pieces(values, space):
        return np.hstack([_flat(*piece) for piece in pieces.values()])
    kind = space["type"] if space else "Box" if values.dtype.kind == "f" else "unnamed"
    if kind == "Box" and space and np.size(values[0]) != math.prod(space["shape"]):
        values = np.stack(
            [np.asarray(Image.open(io.BytesIO(bytes(v)), formats=["JPEG"])) for v in values]
        )
    rows = np.reshape(values, (len(values), -1))
    if kind in ("Box", "MultiBinary"):
        return rows
    if space is None or kind not in ("Discrete", "MultiDiscrete"):
        raise SaferlError(
            f"Minari observations of the kind {kind} cannot become a row of numbers. Save the data "
            "set with a Box, Discrete, Dict or Tuple as its observation_space."
        )
    counts = np.ravel(space["n" if kind == "Discrete" else "nvec"])
    columns = (rows - np.ravel(space.get("start", 0))).T
    return np.hstack(
        [column[:, None] == np.arange(n) for column, n in zip(columns, counts, strict=True)]
    )


def _chunks(
    folder: Path, episodes: Iterator[dict[str, Any]], space: Space, declared: int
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
