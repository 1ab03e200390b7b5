"""`saferl import`: a file or a folder in our format, and what was understood of it."""

import zipfile
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.npz import HEADER_NAME, write_npz
from saferl_core.datasets.parquet import read_header, write_transitions
from saferl_core.importers.detect import open_data
from saferl_core.importers.inspection import Inspection
from saferl_core.importers.mixing import open_folder


def import_data(path: Path, out: Path, **options: Any) -> None:
    if out.suffix not in (".parquet", ".npz") or out.resolve().is_relative_to(path.resolve()):
        raise SaferlError(
            f"--out must be another file, outside {path}, ending in .parquet or .npz."
        )
    if out.exists() and not _is_an_import(out):
        raise SaferlError(
            f"{out} exists, and saferl import did not write it. Choose another --out."
        )
    with TemporaryDirectory() as scratch:
        if options.get("join"):
            header, tables = open_data(path, **options)
        else:
            header, tables = open_folder(path, partial(open_data, **options), Path(scratch))
        if out.suffix == ".npz":
            write_npz(out, header, (table.columns() for table in tables))
        else:
            write_transitions(out, header, tables)
    print(f"Wrote {out}.", *Inspection(*open_data(out, "optional")).lines(), sep="\n")


def _is_an_import(path: Path) -> bool:
    """What a stage wrote names its task, and may be the only record of a run."""
    try:
        if not zipfile.is_zipfile(path):
            return read_header(path).task is None
        with zipfile.ZipFile(path) as archive:
            ours = f"{HEADER_NAME}.npy" in archive.namelist()
        return ours and open_data(path, "optional")[0].task is None
    except SaferlError:
        return False
