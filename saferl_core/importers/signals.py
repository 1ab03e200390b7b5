"""Signals with their own clocks, from a file each or a row each, as the rows of one log."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from saferl_core.common.errors import SaferlError
from saferl_core.importers.clock import with_seconds
from saferl_core.importers.source import Chunk, Options, Source, joined, listed, plain

_KEYS = ("episode", "step")  # which say where a value belongs
_SILENT = 10  # usual intervals, after which a signal that comes at a steady rate has dropped out
_STEADY = 0.8  # of its intervals lie within a factor of 2 of the usual one
_LEAST_INTERVALS = 5  # to tell a steady rate by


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
    tags = rows.pop("tag").ravel().astype(str) if rows else np.zeros(0, str)
    signals = {}
    for name in wanted:
        own = tags == _spelling(path, name, tags, rows, wanted)
        signals[name] = Signal(rows["obs"][own], {k: rows[k][own] for k in (*keys, "place")})
    return _merged(table, signals, options)


def _spelling(path: Path, name: str, tags: np.ndarray, rows: Chunk, wanted: tuple[str, ...]) -> str:
    """The file's tag for this name. `v` and `V` may be two signals, or one that was retyped."""
    alike = [tag for tag in np.unique(tags).tolist() if plain(tag) == plain(name)]
    if not alike:
        raise SaferlError(f"{path} has no row with the tag {name!r}. Correct its name.")
    if len(alike) == 1:
        return str(alike[0])
    times = rows["step"][tags == name]
    for other in (tag for tag in alike if tag != name):
        is_another_signal = other in wanted or np.isin(rows["step"][tags == other], times).any()
        if name not in alike or not is_another_signal:
            raise SaferlError(
                f"{path} has the tags {' and '.join(map(repr, alike))}, which may be one signal or "
                "several. Spell each signal in one way, and name it exactly."
            )
    return name


def from_files(
    folder: Path, files: list[Path], options: Options, open_table: Callable[[Path, Options], Source]
) -> Source:
    """A file for each signal, or for some. FILE.COLUMN names a column that several have."""
    keys, wanted = _split(options)
    signals, origins = dict[str, Signal](), dict[str, Path]()
    in_seconds = True
    for file in files:
        own = {name.removeprefix(f"{file.stem}."): name for name in wanted}
        table = open_table(file, replace(options, mapped=keys | {"obs": [*own]}, partial=True))
        if not table.parts:
            continue
        for field in sorted(keys.keys() - table.fields):
            raise SaferlError(f"{file} has no column {keys[field][0]!r} to join it by. Add it.")
        if not (rows := joined(table, table.chunks)):
            raise SaferlError(f"{file} holds no rows. Save it again.")
        in_seconds &= table.clock_is_in_seconds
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
    origin = Source(folder, (), 0, 0, iter(()), mapped=keys, clock_is_in_seconds=in_seconds)
    return _merged(origin, signals, options)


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
    times, is_covered = keys["step"].ravel()[first], np.ones(len(first), bool)
    runs = pd.factorize(keys["episode"].ravel()[first])[0] if "episode" in keys else 0 * first
    measured = {*options.mapped["obs"], *options.mapped["action"]}  # the others are events
    for (name, signal), rows in zip(signals.items(), np.split(row, ends[:-1]), strict=True):
        columns[name] = np.full((len(first), signal.values.shape[1]), np.nan)
        columns[name][rows] = signal.values
        _require_one_run(origin, name, signal, columns[name][rows], times[rows], runs[rows])
        if name in measured and (silent := _silent_rows(times, runs, rows, options.join)).any():
            origin.dropped[f"rows in which {name} had fallen silent"] += int(silent.sum())
            is_covered &= ~silent
    chunk = {field: values[first] for field, values in keys.items()}
    for field in options.mapped.keys() - {*_KEYS}:
        chunk[field] = np.hstack([columns[name] for name in options.mapped[field]])
    chunk = {field: values[is_covered] for field, values in chunk.items()}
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


def _require_one_run(
    origin: Source, name: str, signal: Signal, kept: np.ndarray, times: np.ndarray, runs: np.ndarray
) -> None:
    """Two runs whose clocks both start at 0 would be shuffled into one."""
    conflicts = (np.nan_to_num(kept) != np.nan_to_num(signal.values)).any(1)
    steps, same_run = np.diff(times), np.diff(runs) == 0
    forward = steps[same_run & (steps > 0)]
    restarts = np.zeros(len(steps), bool)
    if len(forward) > _STEADY * same_run.sum():
        began = pd.Series(times).groupby(runs).transform("first").to_numpy()
        restarts = same_run & (steps < 0) & (np.abs(times - began)[1:] < np.median(forward))
    for place in signal.keys["place"][conflicts | np.r_[False, restarts]][:1]:
        raise SaferlError(
            f"{origin.path}, {origin.place_name} {place}: {name} has two values for one time, or "
            "its clock starts again. If these are several runs, name each run's column with "
            "--episode, or save each as a file of its own."
        )


def _silent_rows(
    times: np.ndarray, runs: np.ndarray, own: np.ndarray, is_a_file: bool
) -> np.ndarray:
    """Where holding a signal's value would invent it: after its file ends, or in a long dropout.

    Rows are in order. `own` are those that it has a value in. A signal that is logged only when
    it changes may be silent for any time.
    """
    updates = np.full(len(times), np.nan)
    updates[own] = times[own]
    by_run = pd.Series(updates).groupby(runs)
    age, has_ended = times - by_run.ffill().to_numpy(), by_run.bfill().isna().to_numpy()
    own = np.unique(own)
    intervals = np.diff(times[own])[np.diff(runs[own]) == 0]
    if not len(intervals):
        return np.zeros(len(times), bool)
    silent = has_ended & (age > intervals.max()) & is_a_file
    usual = np.median(intervals)
    is_steady = (np.abs(np.log2(intervals / usual)) < 1).mean() >= _STEADY
    if is_steady and len(intervals) >= _LEAST_INTERVALS:
        silent |= age > _SILENT * usual
    return np.asarray(silent)
