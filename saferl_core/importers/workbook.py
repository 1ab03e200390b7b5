"""Excel workbooks. A sheet is read as the CSV that it would be saved as."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl

from saferl_core.common.errors import SaferlError
from saferl_core.importers.cells import NUMBER
from saferl_core.importers.source import (
    UNSAVED_FORMULA,
    MissingColumnError,
    Options,
    Source,
    check_unpacked,
)
from saferl_core.importers.spreadsheet import open_text

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
MAX_CELLS = 30_000_000  # of a sheet, with the empty ones among them


def open_workbook(path: Path, options: Options) -> Source:
    """The one sheet that has the columns. A formula counts as the value that was saved with it."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        has_formulas = any(_FORMULA.search(archive.read(name)) for name in sheets)
    with warnings.catch_warnings(action="ignore"):  # of styles and charts
        values, formulas = _sheets(path, saved_values=True), None
        if has_formulas:
            formulas = _sheets(path, saved_values=False)
        texts = {
            title: _as_text(path, _rows(sheet, formulas[title]) if formulas else sheet.values)
            for title, sheet in values.items()
        }
    found, refusals = {}, []
    for title in sorted(texts, key=lambda title: -len(texts[title])):
        try:
            found[title] = open_text(path, partial(io.StringIO, texts[title]), options)
        except MissingColumnError as error:
            refusals.append(MissingColumnError(f"Sheet {title!r} of {error}"))
    found = {title: it for title, it in found.items() if it.obs_size} or found
    if len(found) > 1 and any(source.obs_size for source in found.values()):
        raise SaferlError(
            f"{path} has those columns on the sheets {', '.join(map(repr, found))}. Keep one, or "
            "save each as a CSV file and import their folder."
        )
    if not found:
        raise refusals[0] if refusals else SaferlError(f"{path} has no sheet. Save it again.")
    title, source = next(iter(found.items()))
    for other in (other for other in texts if other not in found):
        if _goes_on(texts[title], texts[other]):
            raise SaferlError(
                f"{path}: the sheet {other!r} has no header, and its rows look like those of "
                f"{title!r}. If the log goes on there, save both as one CSV file, or else remove "
                "that sheet."
            )
    return source


def _sheets(path: Path, saved_values: bool) -> dict[str, Any]:
    content = io.BytesIO(path.read_bytes())  # by a path, it would go by the file's suffix
    book = openpyxl.load_workbook(content, read_only=True, data_only=saved_values, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too few rows
    return {sheet.title: sheet for sheet in book.worksheets}


def _rows(values: Any, formulas: Any) -> Iterator[tuple[Any, ...]]:
    """A formula whose result is an empty text has been saved as a text."""
    for saved, written in zip(values.rows, formulas.rows, strict=True):
        yield tuple(
            UNSAVED_FORMULA
            if source.data_type == "f" and cell.value is None and cell.data_type == "n"
            else cell.value
            for cell, source in zip(saved, written, strict=True)
        )


def _goes_on(log: str, other: str) -> bool:
    """Whether the other sheet begins with numbers where the log ends with them."""

    def numeric_cells(line: str) -> list[int]:
        return [at for at, cell in enumerate(line.split("\t")) if re.fullmatch(NUMBER, cell)]

    last = numeric_cells(log.rstrip("\t\n").rpartition("\n")[2])
    first = next((line for line in other.splitlines() if line.strip()), "")
    return len(last) > 1 and numeric_cells(first) == last


def _as_text(path: Path, cells: Iterable[tuple[Any, ...]]) -> str:
    rows, width = [], 1
    for row in cells:
        rows.append(row)
        if len(rows) * (width := max(width, len(row))) > MAX_CELLS:
            raise SaferlError(
                f"{path} has a sheet that spans over {MAX_CELLS:,} cells, which is the limit. "
                "Delete stray cells, or save it as CSV."
            )
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerows([*map(_cell, row), *[""] * (width - len(row))] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    return "" if value is None else " ".join(str(value).split())
