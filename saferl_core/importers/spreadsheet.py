"""CSV, as people, loggers and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import digits
from typing import TextIO

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from saferl_core.common.errors import SaferlError
from saferl_core.common.host import require_memory
from saferl_core.importers.cells import NUMBER, Cells
from saferl_core.importers.columns import Columns
from saferl_core.importers.source import (
    UNSAVED_FORMULA,
    Chunk,
    MissingColumnError,
    Options,
    Source,
    check_size,
    chunk_rows,
    field_named,
    plain,
)

MAX_TITLE_LINES = 1000  # above the header, where loggers write their settings
MAX_LINE = 1 << 22  # characters
_ENCODINGS = ["utf_8", "utf_16", "latin_1"]  # the last reads any 8-bit file: numbers are ASCII
_SAMPLE = 1 << 14  # characters, which show what kind of text it is
_QUOTED_LINE = r'"(?=[^"]*[\t;,]|"")(?:[^"]|"")*"[;,\t]*'
_PADDING = " \t\xa0\x1a\ufeff#"
_UNIT_ROWS = 2  # under a header
_NUMBER_OR_VECTOR = re.compile(rf"[\[(]?\s*({NUMBER})\s*([,\s\])]|$)")


Text = Callable[[], TextIO]  # opens it at its start


def _cells(line: str) -> tuple[str, list[str]]:
    """Its delimiter and its cells. A comma or a space may also lie within a name or a number."""
    sniffer, line = csv.Sniffer(), line.lstrip("\ufeff#% ").rstrip("\r\n ")
    sniffer.preferred = list("\t;|, ")
    sample = re.sub(r'"[^"]*"|\'', "", line[:2000])
    delimiter = sniffer.sniff(sample, "\t;|, ").delimiter if re.search("[\t;|, ]", sample) else ","
    line = re.sub(r'[^"\t;|, ]{1000,}', "", line)  # no name is this long, and csv would refuse it
    return delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(path: Path, text: Text, options: Options) -> tuple[int, str, list[str]]:
    """How many lines lie above the rows, the delimiter, and the columns' names."""
    wanted = {plain(name) for names in options.mapped.values() for name in names}
    by_position = options.no_header or (bool(wanted) and all(map(str.isdecimal, wanted)))
    best, header = (0, 0), None
    with text() as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                problem = f"line {number} is over {MAX_LINE:,} characters"
                raise SaferlError(f"{path}: {problem}. Is it a log?")
            if number > MAX_TITLE_LINES + 1:
                continue
            delimiter, cells = _cells(line)
            check_size(path, 1, len(cells))
            numbers = sum(bool(re.fullmatch(NUMBER, cell.strip())) for cell in cells)
            names = [plain(piece) for cell in cells for piece in {cell, *cell.split(",")}]
            known = sum(name in wanted or bool(field_named(name.rstrip(digits))) for name in names)
            is_data = numbers > max(1, len(cells) / 2) - (len(cells) == numbers)
            if by_position and is_data and best[0] < 2:
                positions = [str(at) for at in range(len(cells))]
                named_by_pandas = list(filter(None, cells)) in (positions, positions[:-1])
                if named_by_pandas and not options.no_header:
                    return number, delimiter, cells
                return number - 1, delimiter, positions
            likeness = known * (known > 1), len(cells) - numbers
            is_text = not options.no_header and numbers <= len(cells) / 2
            if is_text and likeness[0] >= max(2, best[0]):
                best, header = likeness, (number, delimiter, cells)
            elif numbers and best[0] >= max(2, len(wanted)):
                break
            elif not best[0] and likeness > best and len(cells) > 1:
                best, header = likeness, (number, delimiter, cells)
    if header is None:
        raise MissingColumnError(
            f"{path} is of no format that we read, or has no header in its first "
            f"{MAX_TITLE_LINES:,} lines. If it has none, add --no-header."
        )
    return header


def open_csv(path: Path, options: Options) -> Source:
    require_memory(3 * path.stat().st_size, f"Reading {path}", "Split it into several files.")
    readings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=100)
    text = partial(path.open, encoding=readings[0].encoding)
    with text() as file:
        start = file.read(_SAMPLE)
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", start)) > len(start) / 50:
        raise SaferlError(f"{path} is of a binary format that we do not know. Export it as CSV.")
    lines = [line for line in start.lstrip("\ufeff").splitlines()[:50] if line.strip()]
    if sum(bool(re.fullmatch(_QUOTED_LINE, line)) for line in lines) > len(lines) / 2:
        with text() as file:  # a spreadsheet has opened it as one column, and saved it again
            inner = (re.sub(r'^\ufeff?"(.*)"[;,\t]*$', r"\1", line) for line in file)
            return open_text(path, partial(io.StringIO, "".join(inner).replace('""', '"')), options)
    return open_text(path, text, options)


def open_text(path: Path, text: Text, options: Options) -> Source:
    above, delimiter, names = _find_header(path, text, options)
    try:
        columns, dropped = Columns(path, names, options), Counter[str]()
    except MissingColumnError as error:
        tags = "|".join(map(re.escape, options.mapped.get("obs", ()) or ["obs"]))
        with text() as file:
            cell = re.compile(rf'(^|[\t;|,])"?({tags})"?([\t;|,]|$)', re.IGNORECASE)
            if sum(bool(cell.search(line)) for line in file) < 3:
                raise
        raise MissingColumnError(
            f"{error} It has a row for each tag and time, so add --long TAG,VALUE with the names "
            "of those two columns."
        ) from None
    tables = _tables(text, above, delimiter, len(names))
    made = columns.source(_chunks(tables, above, columns, options.hold, dropped), "line")
    made.fields, made.dropped = {*made.fields, "started"}, dropped
    return made


def _tables(text: Text, above: int, delimiter: str, width: int) -> Iterator[pd.DataFrame]:
    with text() as file:
        yield from pd.read_csv(
            file,
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(width + 1),  # one more, which shows a row that is too long
            skiprows=above,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=chunk_rows(width),
        )


def _chunks(
    tables: Iterator[pd.DataFrame], above: int, columns: Columns, hold: bool, dropped: Counter[str]
) -> Iterator[Chunk]:
    names, layout, cells = columns.names, columns.layout, Cells(columns, hold)
    used = [*itertools.chain(*layout.values()), *columns.copies, *columns.maybe_clock]
    if not used:
        return
    signals = layout.get("obs", []) + layout.get("action", [])
    clocks = [*layout.get("step", ()), *columns.maybe_clock]  # a row with a time holds no units
    since_header, path = 0, columns.path
    for table in tables:
        too_long = table[len(names)].str.strip() != ""
        shifted = not isinstance(table.index, pd.RangeIndex)  # by a first row that is far too long
        if shifted or too_long.any():
            line = above + 1 + (0 if shifted else int(too_long.idxmax()))
            raise SaferlError(f"{path}: line {line} has over {len(names)} cells. Correct it.")
        stripped = {at: pc.utf8_trim(pa.array(table[at].array), _PADDING) for at in used}
        text = pa.table([*stripped.values()], [*map(str, stripped)]).to_pandas()
        text.index, text.columns = table.index, [*stripped]
        kinds = {"empty rows": _all_equal(text.index, stripped, [""] * len(names))}
        if names[-2:] == ["late", "outcome"]:  # a machine's step log
            kinds["lost steps"] = ~table[len(names) - 1].isin(["ok", "violation"])
        kinds["repeated headers"] = _all_equal(text.index, stripped, names)
        # How many rows, empty ones aside, each lies below the latest header.
        count = (~kinds["empty rows"]).cumsum() + since_header
        below = count - count.where(kinds["repeated headers"]).ffill().fillna(0)
        units = [
            text.index[row]
            for row in np.flatnonzero(below.between(1, _UNIT_ROWS))
            if not any(_NUMBER_OR_VECTOR.match(stripped[at][row].as_py()) for at in signals)
            and not any(stripped[at][row].as_py()[:1].isdigit() for at in clocks)
            and all(stripped[at][row].as_py() != UNSAVED_FORMULA for at in signals)
        ]
        kinds["rows of units"] = text.index.isin(units) & ~kinds["empty rows"]
        if "tag" in layout:
            others = ~columns.has_a_wanted_tag(text[layout["tag"][0]])
            kinds["rows of other tags"] = others & ~kinds["empty rows"]
        dropped.update({kind: int(rows.sum()) for kind, rows in kinds.items() if rows.any()})
        since_header = int(below.iloc[-1]) if len(text) else 0
        if (keep := ~pd.concat(kinds, axis=1).any(axis=1)).any():
            chunk = cells.read(text if keep.all() else text[keep], above + 1)
            runs = kinds["repeated headers"].cumsum()[keep]  # without a clock, each begins a run
            started = np.diff(runs, prepend=0) * ("step" not in layout) > 0
            yield {"started": started} | chunk
    cells.finish()


def _all_equal(rows: pd.Index, columns: dict[int, pa.Array], cells: list[str]) -> pd.Series:
    same = [np.asarray(pc.equal(column, cells[at])) for at, column in columns.items()]
    return pd.Series(np.all(same, 0), rows)
