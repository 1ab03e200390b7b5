"""Logs with named columns, as CSV and Parquet hold them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers import source
from saferl_core.datasets.importers.source import VECTORS, Chunk, Mapped, Source, field_named, plain
from saferl_core.datasets.parquet import open_parquet


class Columns:
    """Which of a file's columns hold each of our fields."""

    def __init__(self, path: Path, names: Sequence[str], mapped: Mapped) -> None:
        self.path, self.names = path, [name.strip() for name in names]
        self.copies: dict[int, int] = {}  # a second column of the same name, which must agree
        self.mapped = {field: list(self._rejoined(own)) for field, own in mapped.items()}
        numbered: dict[str, dict[int, int]] = defaultdict(dict)
        for field, own in self.mapped.items():
            numbered[field] = dict(enumerate(map(self._position, own)))
        taken = set(self.copies).union(*(positions.values() for positions in numbered.values()))
        # Next observations under our names need not be those of the user's columns.
        spoken_for = {*mapped, *({"obs": "next_obs", "action": "proposed"}.get(n) for n in mapped)}
        self.ignored, self._widths = list[str](), dict[int, int]()
        for at, name in ((at, name) for at, name in enumerate(self.names) if at not in taken):
            named = re.fullmatch(r"(obs|next_obs|action|proposed)\.(\D.*)", name)
            match = named or re.fullmatch(r"(.*?)(\d+)\W*", name)
            field = field_named(match[1] if match else name) or ""
            if not field or field in spoken_for or (match and field not in VECTORS):
                self.ignored.append(name)
                continue
            number = len(numbered[field]) if named else int(match[2]) if match else 0
            if numbered[field].setdefault(number, at) != at:
                raise SaferlError(f"{path} has the column {name!r} twice. Remove or rename one.")
            self.mapped |= {field: [*self.mapped.get(field, []), named[2]]} if named else {}
        source.require_fields(path, numbered, names)
        for field, found in numbered.items():
            first = min(min(found), 1)
            for gap in sorted(set(range(first, first + len(found))) - set(found)):
                raise SaferlError(f"{path} has no column {field}_{gap}. Number them without gaps.")
        self.layout = {field: [at[n] for n in sorted(at)] for field, at in numbered.items()}

    def read(self, column: Callable[[int, str], np.ndarray]) -> Chunk:
        chunk = {}
        for field, positions in self.layout.items():
            values = {at: column(at, field) for at in positions}
            self._widths |= {at: array[0].size for at, array in values.items()}
            for copy, at in self.copies.items():
                if at in values and not np.array_equal(column(copy, field), values[at]):
                    twice = f"2 columns named {self.names[at]!r}"
                    raise SaferlError(f"{self.path} has {twice} that differ. Rename one.")
            chunk[field] = np.column_stack([values[at] for at in positions])
        return chunk

    def source(self, chunks: Iterator[Chunk], place_name: str) -> Source:
        """A cell may hold a vector, so the first rows tell the sizes."""
        first, sizes, parts = list(itertools.islice(chunks, 1)), [], []
        for field in ("obs", "action"):
            widths = [self._widths.get(at, 1) for at in self.layout[field]]
            names = [name for name in self.mapped.get(field, ()) if not name.isdecimal()]
            sizes.append(sum(widths))
            parts.append(
                tuple(zip(names, widths, strict=True) if len(names) == len(widths) else ())
            )
        chunks = itertools.chain(first, chunks)
        made = Source(self.path, [*self.layout], sizes[0], sizes[1], chunks, place_name)
        made.assumptions, made.mapped = source.ignored_note(self.ignored), self.mapped
        made.parts, made.action_parts = parts
        return made

    def _rejoined(self, pieces: list[str]) -> Iterator[str]:
        """A list of names was cut at each comma, though a name may hold one."""
        with_commas = {plain(name): name for name in self.names if "," in name}
        while pieces:
            joined = {n: plain("".join(pieces[:n])) for n in range(2, len(pieces) + 1)}
            count = max((n for n, name in joined.items() if name in with_commas), default=1)
            yield with_commas[joined[count]] if count > 1 else pieces[0]
            pieces = pieces[count:]

    def _position(self, wanted: str) -> int:
        """An exact name wins, so that `x` and `X` can be told apart."""
        exact = [at for at, name in enumerate(self.names) if name == wanted]
        found = exact or [at for at, name in enumerate(self.names) if plain(name) == plain(wanted)]
        if not found:
            listed = source.listed(self.names)
            raise SaferlError(f"{self.path} has no columns named {wanted!r}. It has: {listed}.")
        self.copies |= dict.fromkeys(found[1:], found[0])
        return found[0]


def open_parquet_log(path: Path, mapped: Mapped) -> Source:
    file = open_parquet(path)
    columns = Columns(path, names := file.schema_arrow.names, mapped)
    source.check_size(path, file.metadata.num_rows, len(names))

    def numbers(column: pa.Array, at: int, field: str) -> np.ndarray:
        if pa.types.is_struct(column.type):
            return np.column_stack([numbers(part, at, field) for part in column.flatten()])
        if pa.types.is_map(column.type) or pa.types.is_union(column.type):
            raise SaferlError(f"{path}: {names[at]} is a {column.type}. Store a list or struct.")
        if pa.types.is_nested(column.type):  # a whole vector in each cell
            if column.null_count or len(column.value_lengths().unique()) > 1:
                raise SaferlError(f"{path}: the rows of {names[at]} differ in length. Pad them.")
            return numbers(column.flatten(), at, field).reshape(len(column), -1)
        if field == "episode" or (field == "step" and not pa.types.is_floating(column.type)):
            values = np.asarray(column.to_numpy(zero_copy_only=False))
            return values.astype(str) if values.dtype.kind in "OM" and field == "step" else values
        try:
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        except pa.ArrowException as error:
            raise SaferlError(f"{path}: {names[at]} does not hold numbers. Correct it.") from error

    def chunks(start: int = 0) -> Iterator[Chunk]:
        for group in range(file.num_row_groups):  # one at a time, or Arrow reads far ahead
            for batch in file.iter_batches(source.chunk_rows(100), [group], use_threads=False):
                chunk = columns.read(lambda at, field, b=batch: numbers(b[at], at, field))  # type: ignore[misc]
                yield chunk | {"place": np.arange(start, start := start + len(batch))}

    made, at = columns.source(chunks(), "row"), columns.layout["obs"][0]
    if pa.types.is_struct(file.schema_arrow.types[at]) and file.metadata.num_rows:
        row = next(file.iter_batches(1))[at]
        pieces = zip(row.type, row.flatten(), strict=True)
        made.parts = tuple((key.name, numbers(values, at, "obs").size) for key, values in pieces)
    return made
