"""Opening a data file of any format, which its content decides and not its name."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import h5py
import numpy as np
import pyarrow as pa
from scipy.io.matlab import MatReadError

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.datasets import parquet
from saferl_core.datasets.npz import HEADER_NAME
from saferl_core.datasets.parquet import Header
from saferl_core.datasets.transitions import Transitions
from saferl_core.importers.arrays import npz_arrays, open_hdf5, open_npz
from saferl_core.importers.arrow import is_lerobot, open_lerobot, open_parquet_log
from saferl_core.importers.assembly import assemble
from saferl_core.importers.formats import is_workbook, refuse_unread_formats
from saferl_core.importers.matlab import is_version_4, open_mat
from saferl_core.importers.minari import minari_folder, open_minari
from saferl_core.importers.named_arrays import open_mapped_hdf5, open_mapped_npz
from saferl_core.importers.signals import from_files, from_tags
from saferl_core.importers.source import Options, Source, check_size
from saferl_core.importers.spreadsheet import open_csv
from saferl_core.importers.workbook import open_workbook

_TABLES = {
    "CSV": open_csv,
    "Parquet": open_parquet_log,
    "Excel": open_workbook,
    "MATLAB": open_mat,
    "LeRobot": open_lerobot,
}
_MAPPED_ARRAYS = {"HDF5": open_mapped_hdf5, "NPZ": open_mapped_npz}
_START = 512  # bytes, which tell a format
_PAGE = r"\w+-\w+-[0-9a-f]{8}-\d+\.csv"
_LIBRARY_ERRORS = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, RecursionError),
    *(zipfile.BadZipFile, zlib.error, csv.Error, pa.ArrowException, ParseError, MatReadError),
)


def data_files(path: Path) -> list[Path]:
    """A file or a data set, or all of those in a folder."""
    if not path.is_dir() or minari_folder(path) or is_lerobot(path):
        return [path]
    inside = [
        p
        for p in sorted(path.iterdir())
        if not p.name.startswith((".", "~$"))  # the second is Excel's lock
        and p.suffix not in (".md", ".dvc")
        and p.name != "namespace_metadata.json"
        and not _is_an_empty_log_file(p)
    ]
    if not inside:
        raise SaferlError(f"{path} holds no data files. Put some there, or name another path.")
    return [file for item in inside for file in data_files(item)]


def _is_an_empty_log_file(path: Path) -> bool:
    """A run that ends before its first step leaves one in a machine's step log."""
    return bool(re.fullmatch(_PAGE, path.name)) and len(path.read_bytes().splitlines()) < 2


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _LIBRARY_ERRORS as error:
        raise SaferlError(
            f"{path} is damaged, half-written or of another layout ({one_line(error, 160)}). "
            "Save or copy it again."
        ) from error


def open_data(path: Path, cost: Any = "auto", **said: Any) -> tuple[Header, Iterator[Transitions]]:
    """`said` are the other `Options`."""
    if not path.exists():
        raise SaferlError(f"There is no file {path}. Check the path.")
    with _reading(path):
        cost = "optional" if said.get("mapped") and cost == "auto" else cost
        header, tables = _open(path, Options(cost, **said))

    def guarded() -> Iterator[Transitions]:
        with _reading(path):
            yield from filter(len, tables)

    return header, guarded()


def _open(path: Path, options: Options) -> tuple[Header, Iterator[Transitions]]:
    if options.long and options.join:
        raise SaferlError("--long and --join do not go together. Give one of them.")
    if options.long or options.join:
        options = replace(options, hold=True)
        if options.long:
            return assemble(from_tags(path, options, _open_table), options)
        return assemble(from_files(path, data_files(path), options, _open_table), options)
    if (kind := _kind(path)) in _TABLES:
        return assemble(_TABLES[kind](path, options), options)
    if options.mapped or options.hold or options.period:
        return assemble(_open_table(path, options), options)
    if kind == "ours":
        header = parquet.read_header(path)
        check_size(path, parquet.count_rows(path), header.obs_size)
        return _ours(path, header, parquet.stream_transitions(path), options)
    if kind == "NPZ":
        source = open_npz(path)
        with np.load(path) as arrays:
            if HEADER_NAME in arrays:
                header = parquet.parse_header(path, str(arrays[HEADER_NAME]))
                return _ours(path, header, _as_stored(source), options)
        return assemble(source, options)
    folder = minari_folder(path)
    return assemble(open_minari(folder) if folder else open_hdf5(path), options)


def _kind(path: Path) -> str:
    if minari_folder(path):
        return "Minari"
    if is_lerobot(path):
        return "LeRobot"
    if path.is_dir():
        raise SaferlError(f"{path} is a folder, but not Minari's or LeRobot's. Name a file in it.")
    with path.open("rb") as file:
        refuse_unread_formats(path, start := file.read(_START))
    if start.startswith(b"PAR1"):
        is_ours = parquet.HEADER_KEY in (parquet.open_parquet(path).schema_arrow.metadata or {})
        return "ours" if is_ours else "Parquet"
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "Excel" if is_workbook(path) else "NPZ"
    if start.startswith(b"MATLAB 5.0") or is_version_4(start):
        return "MATLAB"
    return "HDF5" if h5py.is_hdf5(path) else "CSV"


def _open_table(path: Path, options: Options) -> Source:
    with _reading(path):
        if (kind := _kind(path)) == "NPZ" and HEADER_NAME in npz_arrays(path)[0]:
            kind = "ours"
        if (opener := (_TABLES | _MAPPED_ARRAYS).get(kind)) is None:
            raise _has_no_columns(path, kind)
        return opener(path, options)


def _has_no_columns(path: Path, kind: str) -> SaferlError:
    if kind == "ours":
        return SaferlError(f"{path} is imported already. Map the columns of the original file.")
    return SaferlError(f"{path} is {kind} data, and has no columns to map. Leave out those flags.")


def _as_stored(source: Source) -> Iterator[Transitions]:
    for chunk in source.chunks:
        del chunk["place"]
        yield Transitions.from_columns(chunk)


def _ours(
    path: Path, header: Header, tables: Iterator[Transitions], options: Options
) -> tuple[Header, Iterator[Transitions]]:
    if options.cost == "termination" or options.time_limit:
        raise SaferlError(f"{path} is imported already. Give those options with the original file.")
    if options.cost == "required" and not header.has_cost:
        raise SaferlError(
            f"{path} has no cost, so it cannot teach a shield. Import the original with "
            "--cost termination if ending early is the violation."
        )
    return header, tables
