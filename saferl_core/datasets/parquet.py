"""Transitions on disk: Parquet, with a JSON header in the file's metadata."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.files import FORMAT_VERSION, atomic, check_version
from saferl_core.common.host import require_memory
from saferl_core.common.task import Description, Task, optional
from saferl_core.datasets.transitions import Transitions

HEADER_KEY = b"saferl"
GROUP_ROWS = 32_768  # a reader holds one group at a time


class Header(Description):
    version: int = FORMAT_VERSION
    obs_size: int
    action_size: int
    task: Task | None = None  # unknown for imported data
    has_cost: bool = True
    has_reward: bool = True
    parts: tuple[tuple[str, int], ...] = ()  # names and sizes, where an imported file had them
    action_parts: tuple[tuple[str, int], ...] = optional(())
    period: float | None = optional(None)  # between two steps, by an imported file's clock
    period_is_in_seconds: bool = optional(False)  # or else that clock's unit is unknown
    action_units: Literal["task", "unit"] = "task"  # `unit` is scaled to ±1
    assumptions: tuple[str, ...] = ()  # what an importer could not tell from its source

    @classmethod
    def of(cls, task: Task) -> "Header":
        return cls(
            obs_size=task.obs_size, action_size=task.actions.size, task=task, has_cost=task.has_cost
        )


def write_transitions(path: Path, header: Header, tables: Iterable[Transitions]) -> None:
    """Stream `tables` into one file. Extras must be one value or one vector a row."""
    groups = (t[i : i + GROUP_ROWS] for t in tables for i in range(0, len(t), GROUP_ROWS))
    first = next(groups, None) or Transitions.zeros(0, header.obs_size, header.action_size)
    schema = _to_arrow(first).schema.with_metadata({HEADER_KEY: header.model_dump_json()})
    with (
        atomic(path) as partial,
        pq.ParquetWriter(
            partial,
            schema,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        ) as writer,
    ):
        writer.write_table(_to_arrow(first))
        for group in groups:
            writer.write_table(_to_arrow(group))


def _to_arrow(table: Transitions) -> pa.Table:
    return pa.table(
        {
            name: pa.FixedSizeListArray.from_arrays(column.reshape(-1), column.shape[1])
            if column.ndim == 2
            else pa.array(column)
            for name, column in table.columns().items()
        }
    )


def open_parquet(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(
            path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20
        )
    except (pa.ArrowException, OSError) as error:
        raise SaferlError(
            f"{path} is missing, half-written or not Parquet ({one_line(error)}). Make it again."
        ) from error


def read_header(path: Path) -> Header:
    metadata = open_parquet(path).schema_arrow.metadata or {}
    if HEADER_KEY not in metadata:
        raise SaferlError(f"{path} was not written by saferl. Convert it with saferl import.")
    return parse_header(path, metadata[HEADER_KEY])


def parse_header(path: Path, text: str | bytes) -> Header:
    try:
        check_version(path, json.loads(text)["version"])
        return Header.model_validate_json(text)
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise SaferlError(f"{path} has a damaged header. Make the file again.") from error


def stream_transitions(path: Path) -> Iterator[Transitions]:
    file = open_parquet(path)
    try:
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, use_threads=False)
            if len(table):
                yield Transitions.from_columns({n: to_numpy(table[n]) for n in table.column_names})
    except (pa.ArrowException, OSError, KeyError) as error:
        raise SaferlError(f"{path} is damaged ({one_line(error)}). Make it again.") from error


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    if pa.types.is_fixed_size_list(array.type):
        return to_numpy(pa.chunked_array([array.flatten()])).reshape(len(array), -1)
    values: np.ndarray = array.to_numpy(zero_copy_only=False)
    return values


def count_rows(path: Path) -> int:
    return int(open_parquet(path).metadata.num_rows)


def gather(tables: Iterable[Transitions], rows: int, header: Header) -> Transitions:
    """Join a stream of `rows` rows in all, without ever holding two copies."""
    size = 8 * rows * (header.obs_size + header.action_size)
    require_memory(size, f"A table of {rows:,} transitions", "Use fewer.")
    whole, start = Transitions.zeros(rows, header.obs_size, header.action_size), 0
    for table in tables:
        if start == 0:
            whole.extras = {
                name: np.zeros((rows, *column.shape[1:]), column.dtype)
                for name, column in table.extras.items()
            }
        whole[start : start + len(table)] = table
        start += len(table)
    return whole


def read_transitions(path: str | Path) -> Transitions:
    path = Path(path)
    header = read_header(path)
    return gather(stream_transitions(path), count_rows(path), header)
