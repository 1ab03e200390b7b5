"""Opening a data file of any format, which its content decides and not its name."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.datasets import parquet
from saferl_core.datasets.importers.arrays import open_hdf5, open_npz
from saferl_core.datasets.importers.assembly import assemble
from saferl_core.datasets.importers.columns import open_parquet_log
from saferl_core.datasets.importers.minari import minari_folder, open_minari
from saferl_core.datasets.importers.source import Options, Source, check_size
from saferl_core.datasets.importers.spreadsheet import open_csv
from saferl_core.datasets.npz import HEADER_NAME
from saferl_core.datasets.parquet import Header
from saferl_core.datasets.transitions import Transitions

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(dp", b"(lp")
_PAGE = r"\w+-\w+-[0-9a-f]{8}-\d+\.csv"
_LIBRARY_ERRORS = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, RecursionError),
    *(zipfile.BadZipFile, zlib.error, csv.Error, pa.ArrowException),
)


def data_files(path: Path) -> list[Path]:
    """A file or a Minari data set, or all of those in a folder."""
    if not path.is_dir() or minari_folder(path):
        return [path]
    inside = [
        p
        for p in sorted(path.iterdir())
        if p.name[0] != "."
        and p.suffix not in (".md", ".dvc")
        and p.name != "namespace_metadata.json"
        and not _is_an_empty_page(p)
    ]
    if not inside:
        raise SaferlError(f"{path} holds no data files. Put some there, or name another path.")
    return [file for item in inside for file in data_files(item)]


def _is_an_empty_page(path: Path) -> bool:
    """A run that ends before its first step leaves one in a machine's books."""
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
    mapped = options.mapped or options.hold or options.period
    if mapped and (path.is_dir() or h5py.is_hdf5(path) or zipfile.is_zipfile(path)):
        raise SaferlError(f"{path} has no columns to map. Those flags are for CSV and Parquet.")
    if folder := minari_folder(path):
        return assemble(open_minari(folder), options)
    if path.is_dir():
        raise SaferlError(f"{path} is a folder, but not a Minari data set. Name a file in it.")
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(_PICKLE_STARTS):
        raise SaferlError(
            f"{path} is a pickle, which we never load. Save it with np.savez or as CSV."
        )
    if start == b"PAR1":
        if parquet.HEADER_KEY not in (parquet.open_parquet(path).schema_arrow.metadata or {}):
            return assemble(open_parquet_log(path, options.mapped), options)
        if mapped:
            raise SaferlError(f"{path} is imported already. Map the columns of the original file.")
        header = parquet.read_header(path)
        check_size(path, parquet.count_rows(path), header.obs_size)
        return _ours(path, header, parquet.stream_transitions(path), options)
    if start[:2] == b"PK":
        source = open_npz(path)
        with np.load(path) as arrays:
            if HEADER_NAME in arrays:
                header = parquet.parse_header(path, str(arrays[HEADER_NAME]))
                return _ours(path, header, _as_stored(source), options)
        return assemble(source, options)
    return assemble(open_hdf5(path) if h5py.is_hdf5(path) else open_csv(path, options), options)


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
