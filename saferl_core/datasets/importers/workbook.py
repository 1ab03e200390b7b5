"""Excel workbooks. A sheet is read as the CSV that it would be saved as."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.source import (
    MissingColumnError,
    Options,
    Source,
    check_unpacked,
)
from saferl_core.datasets.importers.spreadsheet import open_text

MAX_CELLS = 30_000_000  # of a sheet, with the empty ones among them


def open_workbook(path: Path, options: Options) -> Source:
    """The one sheet that has the columns. A formula counts as the value that was saved with it."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles and charts
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state too few rows
        texts = {sheet.title: _as_text(path, sheet.values) for sheet in book.worksheets}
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
    return next(iter(found.values()))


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
