"""Logs with one column a number, as CSV and Parquet hold them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.source import (
    VECTORS,
    Chunk,
    Mapped,
    Source,
    check_size,
    chunk_rows,
    field_named,
    ignored_note,
    listed,
    plain,
    require_fields,
)
from saferl_core.datasets.parquet import open_parquet

Layout = dict[str, list[int]]  # each field's column positions, in the order of their numbers


def _position(path: Path, names: Sequence[str], wanted: str) -> int:
    """An exact name wins, so that `x` and `X` can be told apart."""
    exact = [at for at, name in enumerate(names) if name.strip() == wanted]
    found = exact or [at for at, name in enumerate(names) if plain(name) == plain(wanted)]
    if len(found) != 1:
        raise SaferlError(
            f"{path} has {len(found) or 'no'} columns named {wanted!r}. It has: {listed(names)}."
        )
    return found[0]


def find_layout(path: Path, names: Sequence[str], mapped: Mapped) -> tuple[Layout, list[str]]:
    """The layout, and a note if some columns are not ours."""
    numbered: dict[str, dict[int, int]] = defaultdict(dict)
    for ours, theirs in mapped.items():
        numbered[ours] = dict(enumerate(_position(path, names, name) for name in theirs))
    taken = {at for positions in numbered.values() for at in positions.values()}
    # Next observations under our names need not be those of the user's columns.
    spoken_for = {*mapped, *({"obs": "next_obs", "action": "proposed"}.get(n) for n in mapped)}
    ignored = []
    for position, name in enumerate(names):
        match = re.fullmatch(r"(.*?)(\d+)\W*", name)
        stem, number = (match[1], int(match[2])) if match else (name, 0)
        found = field_named(stem)
        if position in taken:
            continue
        if found is None or found in spoken_for or (match and found not in VECTORS):
            ignored.append(name.strip())
        elif numbered[found].setdefault(number, position) != position:
            raise SaferlError(f"{path} has the column {name!r} twice. Remove or rename one.")
    require_fields(path, numbered, names)
    for found, positions in numbered.items():
        first = min(min(positions), 1)
        if gaps := set(range(first, first + len(positions))) - set(positions):
            raise SaferlError(
                f"{path} has no column {found}_{min(gaps)}. Number them without gaps."
            )
    layout = {found: [at[number] for number in sorted(at)] for found, at in numbered.items()}
    return layout, ignored_note(ignored)


def read_chunk(layout: Layout, read: Callable[[int, str], np.ndarray]) -> Chunk:
    return {
        name: np.column_stack([read(at, name) for at in where]) for name, where in layout.items()
    }


def open_parquet_log(path: Path, mapped: Mapped) -> Source:
    file = open_parquet(path)
    names = file.schema_arrow.names
    layout, notes = find_layout(path, names, mapped)
    check_size(path, file.metadata.num_rows, len(names))

    def numbers(column: pa.Array, position: int, field: str) -> np.ndarray:
        if pa.types.is_struct(column.type):
            return np.column_stack([numbers(part, position, field) for part in column.flatten()])
        if pa.types.is_map(column.type) or pa.types.is_union(column.type):
            raise SaferlError(
                f"{path}: {names[position]} is a {column.type}. Store a list or struct."
            )
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.int64())
        if pa.types.is_nested(column.type):  # a whole vector in each cell
            if column.null_count or len(column.value_lengths().unique()) > 1:
                raise SaferlError(
                    f"{path}: the rows of {names[position]} differ in length. Pad them."
                )
            return numbers(column.flatten(), position, field).reshape(len(column), -1)
        try:
            cast = column if field == "episode" else column.cast(pa.float64(), safe=False)
        except pa.ArrowException as error:
            raise SaferlError(
                f"{path}: {names[position]} does not hold numbers. Correct it."
            ) from error
        values: np.ndarray = cast.to_numpy(zero_copy_only=False)
        return values

    def chunks(size: int) -> Iterator[Chunk]:
        start = 0
        for group in range(file.num_row_groups):  # one at a time, or Arrow reads far ahead
            for batch in file.iter_batches(size, [group], use_threads=False):
                chunk = read_chunk(layout, lambda at, field, b=batch: numbers(b[at], at, field))  # type: ignore[misc]
                yield chunk | {"place": start + np.arange(len(batch))}
                start += len(batch)

    first = next(chunks(1), None)
    if first is None:
        raise SaferlError(f"{path} holds no rows. Save it again.")
    sizes = first["obs"].shape[1], first["action"].shape[1]
    row = next(file.iter_batches(1))[at := layout["obs"][0]]
    parts = tuple((name, 1) for name in mapped.get("obs", ()))
    if pa.types.is_struct(row.type):
        pieces = zip(row.type, row.flatten(), strict=True)
        parts = tuple((piece.name, numbers(values, at, "obs").size) for piece, values in pieces)
    rows = chunks(chunk_rows(sizes[0]))
    return Source(path, layout, *sizes, rows, assumptions=notes, parts=parts, mapped=mapped)
