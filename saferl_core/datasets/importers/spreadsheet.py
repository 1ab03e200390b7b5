"""CSV, as people and spreadsheets save it."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path
from string import digits

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.columns import Layout, find_layout, read_chunk
from saferl_core.datasets.importers.source import (
    FLAGS,
    Chunk,
    Mapped,
    Source,
    check_size,
    field_named,
    plain,
)

MAX_TITLE_LINES, MAX_LINE_BYTES = 50, 1 << 22
_ENCODINGS = ["utf_8", "utf_16", "latin_1"]  # the last reads any 8-bit file: numbers are ASCII
_DELIMITERS = ",;\t|"
_WORDS = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "t", "y"), "1")
_WORDS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "f", "n"), "0")
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        lines = file.read(1 << 16) + file.readline(MAX_LINE_BYTES)
    whole = lines + b"\0" * (len(lines) % 2)  # UTF-16's newline has two bytes
    return charset_normalizer.from_bytes(whole, cp_isolation=_ENCODINGS, threshold=100)[0].encoding


def _find_header(path: Path, encoding: str, mapped: Mapped) -> tuple[int, str, list[str]]:
    """Its line number, the delimiter and the names. Anything above it is a title."""
    wanted = {plain(name) for names in mapped.values() for name in names}

    def likeness(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        """How many cells are names that we look for, and how many are any kind of name."""
        cells = [plain(cell) for cell in candidate[2]]
        known = sum(cell in wanted or bool(field_named(cell.rstrip(digits))) for cell in cells)
        return known * (known > 1), sum(cell[:1].isalpha() for cell in cells)

    with path.open(encoding=encoding, errors="replace") as file:
        lines = itertools.islice(
            iter(lambda: file.readline(MAX_LINE_BYTES), ""), MAX_TITLE_LINES + 1
        )
        candidates = (
            (number, delimiter, next(csv.reader([line.lstrip("\ufeff")], delimiter=delimiter), []))
            for number, line in enumerate(lines, 1)
            for delimiter in _DELIMITERS
            if delimiter in line and "\0" not in line
        )
        if header := max(candidates, key=likeness, default=None):
            return header
    raise SaferlError(
        f"{path} is not HDF5, NPZ, Parquet or Minari data, nor a CSV file with a header in its "
        f"first {MAX_TITLE_LINES} lines. A header names obs_0, ..., action_0, ..., reward and cost."
    )


class _Numbers:
    """Text to numbers. A file has decimal points or decimal commas; both at once would mean that
    one of them marks thousands, and which one cannot be told."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self._path, self._names = path, names
        self._seen: dict[str, str] = {}  # each mark, and where it first was
        self._comma_is_decimal = False

    def convert(self, text: pa.Array, lines: np.ndarray, position: int, field: str) -> np.ndarray:
        def where(row: int) -> str:
            name, cell = self._names[position].strip(), text[row].as_py()
            return f"line {lines[row]}, column {name}: {cell!r:.40}"

        if field == "episode":  # a label
            return np.asarray(text.to_pylist())
        clean = text
        for mark in ".,":
            marked = (
                pc.match_substring(text, mark) if mark == "," or mark not in self._seen else None
            )
            if marked is not None and marked.true_count:
                self._seen.setdefault(mark, where(pc.index(marked, True).as_py()))
                if mark == ",":
                    clean = pc.replace_substring(text, ",", ".")
                    if not self._comma_is_decimal:
                        doubtful = pc.match_substring_regex(text, _MAYBE_THOUSANDS).true_count
                        self._comma_is_decimal = doubtful < marked.true_count
        if len(self._seen) == 2:
            raise SaferlError(
                f"{self._path} has both decimal marks ({' and '.join(self._seen.values())}). "
                "Save it with one, and without thousands separators."
            )
        if field in (*FLAGS, "cost"):
            words = pc.index_in(pc.utf8_lower(clean), pa.array(list(_WORDS)))
            clean = pc.coalesce(pa.array(list(_WORDS.values())).take(words), clean)
        try:
            return np.asarray(clean.cast(pa.float64()))
        except pa.ArrowInvalid:  # rare spellings, and the search for the cell at fault
            values = np.empty(len(clean))
            for row, cell in enumerate(clean.to_pylist()):
                try:
                    values[row] = float(cell.replace("\u2212", "-").replace("_", "?"))
                except ValueError:
                    message = f"{self._path}, {where(row)} is not a number. Correct that cell."
                    raise SaferlError(message) from None
            return values

    def finish(self) -> None:
        if "," in self._seen and not self._comma_is_decimal:
            raise SaferlError(
                f"{self._path}, {self._seen[',']} may hold a decimal comma or a thousands "
                "separator. Save the file with decimal points."
            )


def open_csv(path: Path, mapped: Mapped) -> Source:
    encoding = _encoding(path)
    header_line, delimiter, names = _find_header(path, encoding, mapped)
    check_size(path, 0, len(names))
    layout, notes = find_layout(path, names, mapped)
    chunks = _chunks(path, encoding, header_line, delimiter, names, layout)
    sizes = len(layout["obs"]), len(layout["action"])
    parts = tuple((name, 1) for name in mapped.get("obs", ()))
    return Source(
        path, layout, *sizes, chunks, "line", assumptions=notes, parts=parts, mapped=mapped
    )


def _chunks(
    path: Path, encoding: str, header_line: int, delimiter: str, names: list[str], layout: Layout
) -> Iterator[Chunk]:
    labels, numbers = [str(position) for position in range(len(names))], _Numbers(path, names)
    used = {at: labels[at] for positions in layout.values() for at in positions}
    ragged: list[str] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{delimiter}\x1a'):
            return "skip"
        ragged.append(f"line {row.number} has {row.actual_columns} cells, not {len(names)}")
        return "error"

    line = header_line + 1
    try:
        for batch in pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=MAX_LINE_BYTES,
                skip_rows=header_line,
                column_names=labels,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(labels, pa.string()), include_columns=list(used.values())
            ),
        ):
            texts = {at: pc.utf8_trim_whitespace(batch[label]) for at, label in used.items()}
            filled = np.any([np.asarray(pc.binary_length(text)) for text in texts.values()], axis=0)
            lines, line = line + np.flatnonzero(filled), line + len(batch)
            if len(lines):
                yield _convert(layout, numbers, texts, filled, lines)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise SaferlError(f"{path}: {ragged[0]}. Complete or remove that line.") from error
    numbers.finish()


def _convert(
    layout: Layout,
    numbers: _Numbers,
    texts: dict[int, pa.Array],
    filled: np.ndarray,
    lines: np.ndarray,
) -> Chunk:
    keep = pa.array(filled)
    chunk = read_chunk(
        layout, lambda at, field: numbers.convert(texts[at].filter(keep), lines, at, field)
    )
    return chunk | {"place": lines}
