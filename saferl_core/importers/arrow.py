"""Typed tables: Parquet, and whatever else is read into Arrow's batches."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.parquet import open_parquet
from saferl_core.importers.columns import Columns
from saferl_core.importers.source import (
    NAN_IS_NOT_HELD,
    Chunk,
    Options,
    Source,
    check_size,
    chunk_rows,
)

_LEROBOT = {
    "obs": "observation.state",
    "action": "action",
    "episode": "episode_index",
    "step": "timestamp",
    "reward": "next.reward",
    "terminated": "next.done",
}


def open_batches(
    path: Path,
    names: list[str],
    batches: Iterable[pa.RecordBatch],
    options: Options,
    has_nulls: bool = False,
) -> Source:
    """`has_nulls`: its format can mark an empty cell, so a NaN is a reading."""
    columns = Columns(path, names, options)

    def chunks(start: int = 0) -> Iterator[Chunk]:
        for batch in batches:
            place = np.arange(start, start := start + len(batch))
            if options.tags and "tag" in columns.layout:
                wanted = columns.has_a_wanted_tag(batch[columns.layout["tag"][0]].to_pandas())
                batch, place = batch.filter(wanted), place[wanted]
            if len(batch):
                if options.hold and has_nulls:
                    _refuse_nan(path, batch, columns, place)
                chunk = columns.read(lambda at, f, b=batch: _numbers(path, b[at], names[at], f))  # type: ignore[misc]
                yield chunk | {"place": place}

    return columns.source(chunks(), "row")


def _refuse_nan(path: Path, batch: pa.RecordBatch, columns: Columns, place: np.ndarray) -> None:
    for at in chain(*columns.layout.values()):
        if pa.types.is_floating(batch[at].type):
            for row in np.flatnonzero(batch[at].is_nan().fill_null(False))[:1]:
                raise SaferlError(
                    f"{path}, row {place[row]}: {columns.names[at]} {NAN_IS_NOT_HELD}"
                )


def _numbers(path: Path, column: pa.Array, name: str, field: str) -> np.ndarray:
    kind = column.type
    if pa.types.is_struct(kind):
        return np.column_stack([_numbers(path, part, name, field) for part in column.flatten()])
    if pa.types.is_map(kind) or pa.types.is_union(kind):
        raise SaferlError(f"{path}: {name} is a {kind}. Store a list or struct.")
    if pa.types.is_nested(kind):  # a whole vector in each cell
        if column.null_count or len(column.value_lengths().unique()) > 1:
            raise SaferlError(f"{path}: the rows of {name} differ in length. Pad them.")
        return _numbers(path, column.flatten(), name, field).reshape(len(column), -1)
    values = np.asarray(column.to_numpy(zero_copy_only=False))
    if pa.types.is_duration(kind):
        return np.asarray(values / np.timedelta64(1, "s"))
    if field in ("episode", "tag"):
        return values
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if field == "step" and (is_text or pa.types.is_temporal(kind)):
        return values.astype(str)
    try:
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pa.ArrowException as error:
        raise SaferlError(f"{path}: {name} does not hold numbers. Correct it.") from error


def _batches(path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
    file = open_parquet(path)
    if file.schema_arrow.names != names:
        raise SaferlError(f"{path} has other columns than the files before it. Import it apart.")
    check_size(path, file.metadata.num_rows, len(names))
    for group in range(file.num_row_groups):  # one at a time, or Arrow reads far ahead
        yield from file.iter_batches(chunk_rows(100), [group], use_threads=False)


def open_parquet_log(path: Path, options: Options) -> Source:
    file = open_parquet(path)
    names = file.schema_arrow.names
    made = open_batches(path, names, _batches(path, names), options, has_nulls=True)
    clocks = [file.schema_arrow.types[at] for at in made.layout.get("step", ())]
    made.clock_is_in_seconds = any(map(pa.types.is_duration, clocks))
    at = made.layout.get("obs", [0])[0]
    if pa.types.is_struct(file.schema_arrow.types[at]) and file.metadata.num_rows:
        row = next(file.iter_batches(1))[at]
        pieces = zip(row.type, row.flatten(), strict=True)
        if not options.partial:
            made.parts = tuple((k.name, _numbers(path, v, k.name, "obs").size) for k, v in pieces)
    return made


def is_lerobot(path: Path) -> bool:
    return (path / "meta/info.json").is_file() and (path / "data").is_dir()


def open_lerobot(folder: Path, options: Options) -> Source:
    info = json.loads((folder / "meta/info.json").read_bytes())
    files = sorted((folder / "data").rglob("*.parquet"))
    rows = sum(open_parquet(file).metadata.num_rows for file in files)
    if rows < max(1, info.get("total_frames", 0)):
        raise SaferlError(
            f"{folder} holds {rows:,} frames, fewer than its meta/info.json declares. Copy it "
            "again, or name its data folder to import the part that is there."
        )
    names = open_parquet(files[0]).schema_arrow.names
    mapped = {field: [name] for field, name in _LEROBOT.items() if name in names} | options.mapped
    batches = (batch for file in files for batch in _batches(file, names))
    made = open_batches(folder, names, batches, replace(options, mapped=mapped))
    made.cost_is_optional, made.clock_is_in_seconds = True, mapped.get("step") == ["timestamp"]

    def by_joint(parts: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
        joints = info["features"].get(parts[0][0], {}).get("names") if len(parts) == 1 else None
        if isinstance(joints, dict):  # as in {"motors": [...]}, or each name with its position
            by_position = all(isinstance(value, int) for value in joints.values())
            joints = (
                sorted(joints, key=joints.__getitem__)
                if by_position
                else [*chain(*joints.values())]
            )
        is_whole = isinstance(joints, list) and len(set(joints)) == parts[0][1]
        return tuple((str(joint), 1) for joint in joints or ()) if is_whole else parts

    made.parts, made.action_parts = by_joint(made.parts), by_joint(made.action_parts)
    return made
