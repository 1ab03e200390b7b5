"""Signals with their own clocks, from a file each or a row each, as the rows of one log."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.clock import with_seconds
from saferl_core.datasets.importers.source import Chunk, Options, Source, joined, listed, plain

_KEYS = ("episode", "step")  # which say where a value belongs


class Signal(NamedTuple):
    values: np.ndarray
    keys: Chunk  # and `place`


def from_tags(
    path: Path, options: Options, open_table: Callable[[Path, Options], Source]
) -> Source:
    """A row for each tag and time."""
    assert options.long
    keys, wanted = _split(options)
    columns = keys | {"tag": [options.long[0]], "obs": [options.long[1]]}
    table = open_table(path, replace(options, mapped=columns, partial=True, tags=wanted))
    for field in sorted(columns.keys() - table.fields):
        raise SaferlError(f"{path} has no column {columns[field][0]!r}. Correct that flag.")
    rows = joined(table, table.chunks)
    tags = pd.Series(rows.pop("tag").ravel()).map(plain).to_numpy() if rows else np.zeros(0)
    signals = {}
    for name in wanted:
        if not (own := tags == plain(name)).any():
            raise SaferlError(f"{path} has no row with the tag {name!r}. Correct its name.")
        signals[name] = Signal(rows["obs"][own], {k: rows[k][own] for k in (*keys, "place")})
    return _merged(table, signals, options)


def from_files(
    folder: Path, files: list[Path], options: Options, open_table: Callable[[Path, Options], Source]
) -> Source:
    """A file for each signal, or for some. FILE.COLUMN names a column that several have."""
    keys, wanted = _split(options)
    signals, origins = dict[str, Signal](), dict[str, Path]()
    for file in files:
        own = {name.removeprefix(f"{file.stem}."): name for name in wanted}
        table = open_table(file, replace(options, mapped=keys | {"obs": [*own]}, partial=True))
        if not table.parts:
            continue
        for field in sorted(keys.keys() - table.fields):
            raise SaferlError(f"{file} has no column {keys[field][0]!r} to join it by. Add it.")
        if not (rows := joined(table, table.chunks)):
            raise SaferlError(f"{file} holds no rows. Save it again.")
        parts = np.hsplit(rows["obs"], np.cumsum([size for _, size in table.parts])[:-1])
        for (column, _), values in zip(table.parts, parts, strict=True):
            if (other := origins.setdefault(own[column], file)) != file:
                raise SaferlError(
                    f"{other} and {file} both have a column {column!r}. Name it "
                    f"{other.stem}.{column} or {file.stem}.{column}."
                )
            signals[own[column]] = Signal(values, {k: rows[k] for k in (*keys, "place")})
    for name in (name for name in wanted if name not in signals):
        names = listed([file.name for file in files])
        raise SaferlError(f"No file in {folder} has a column {name!r}. They are: {names}.")
    return _merged(Source(folder, (), 0, 0, iter(())), signals, options)


def _split(options: Options) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    if not {"obs", "action", "step"} <= options.mapped.keys():
        raise SaferlError("--long and --join need --obs, --action and --time-column. Add them.")
    keys = {field: names for field, names in options.mapped.items() if field in _KEYS}
    others = (n for field, names in options.mapped.items() if field not in _KEYS for n in names)
    return keys, tuple(dict.fromkeys(others))


def _merged(origin: Source, signals: dict[str, Signal], options: Options) -> Source:
    """One row for each time, with NaN for each signal that has no value then."""
    if len({signal.keys["step"].dtype.kind == "U" for signal in signals.values()}) > 1:
        raise SaferlError(f"{origin.path} has both dates and numbers for times. Use one kind.")
    (keys,) = with_seconds(
        origin, iter([joined(origin, (it.keys for it in signals.values()))]), options.day_first
    )
    for place in keys["place"][~np.isfinite(keys["step"].ravel())]:
        raise SaferlError(f"{origin.path}, {origin.place_name} {place} has no time. Add it.")
    index = pd.DataFrame({field: keys[field].ravel() for field in _KEYS if field in keys})
    row = index.groupby([*index], dropna=False).ngroup().to_numpy()
    first = np.unique(row, return_index=True)[1]
    ends, columns = np.cumsum([len(signal.values) for signal in signals.values()]), {}
    for (name, signal), rows in zip(signals.items(), np.split(row, ends[:-1]), strict=True):
        columns[name] = np.full((len(first), signal.values.shape[1]), np.nan)
        columns[name][rows] = signal.values
    chunk = {field: values[first] for field, values in keys.items()}
    for field in options.mapped.keys() - {*_KEYS}:
        chunk[field] = np.hstack([columns[name] for name in options.mapped[field]])
    parts = [[(n, columns[n].shape[1]) for n in options.mapped[f]] for f in ("obs", "action")]
    return replace(
        origin,
        fields=[*options.mapped],
        obs_size=chunk["obs"].shape[1],
        action_size=chunk["action"].shape[1],
        chunks=iter([chunk]),
        parts=tuple(parts[0]),
        action_parts=tuple(parts[1]),
        mapped=options.mapped,
    )
