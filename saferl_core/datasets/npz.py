"""Arrays as NPZ, written a piece at a time and byte-stable."""

import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from saferl_core.common.files import atomic
from saferl_core.datasets.parquet import Header

HEADER_NAME = "saferl"


def write_npz(path: Path, header: Header, pieces: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Join the pieces along their first axis. The header is stored as JSON text."""
    with atomic(path) as partial, ExitStack() as stack:
        spools: dict[str, IO[bytes]] = {}
        layouts: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}
        for piece in pieces:
            for name, array in piece.items():
                if name not in spools:
                    spools[name] = stack.enter_context(TemporaryFile(dir=path.parent))
                rows = layouts[name][1][0] if name in layouts else 0
                layouts[name] = array.dtype, (rows + len(array), *array.shape[1:])
                spools[name].write(array.tobytes())
        archive = stack.enter_context(zipfile.ZipFile(partial, "w"))
        with _member(archive, HEADER_NAME) as member:
            np.save(member, np.array(header.model_dump_json()))
        for name, (dtype, shape) in layouts.items():
            with _member(archive, name) as member:
                layout = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, layout)
                spools[name].seek(0)
                copyfileobj(spools[name], member)


def _member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    entry = zipfile.ZipInfo(f"{name}.npy")  # its date is fixed, unlike that of a bare name
    entry.compress_type = zipfile.ZIP_DEFLATED
    return archive.open(entry, "w", force_zip64=True)
