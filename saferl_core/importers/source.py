"""What every format is reduced to before it becomes transitions, and the limits on it."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.host import require_memory

# Far above any public data set, and checked before memory is spent on a false header.
MAX_ROWS = 200_000_000
MAX_WIDTH = 100_000  # values in a row
MAX_VALUES = 10**10  # in all
MAX_UNPACKED = 500_000_000  # bytes of a workbook or a MATLAB file, which are read whole
_CHUNK_VALUES = 1_000_000  # read at a time, so that memory does not grow with the file

NAN_IS_NOT_HELD = (
    "is NaN, which is a failed reading, and no sign that the value stayed as it was. Remove the "
    "rows of that stretch, or empty the cell if it did stay."
)
UNSAVED_FORMULA = "=formula"  # stands for a workbook's cell that has no saved value
VECTORS = ("obs", "next_obs", "action", "proposed")
FLAGS = ("terminated", "truncated", "done", "intervened", "started")
_SPELLINGS = {
    "obs": "obs observation observations",
    "next_obs": "next_obs next_observation next_observations obs_next",
    "action": "action actions act",
    "proposed": "proposed",
    "reward": "reward rewards",
    "cost": "cost costs",
    "terminated": "terminated terminal terminals termination terminations",
    "truncated": "truncated timeout timeouts truncation truncations",
    "done": "done dones episode_terminals",
    "started": "episode_start episode_starts",
    "intervened": "intervened",
    "episode": "episode episode_id",
    "step": "step",
}
_FIELDS = {
    spelling.replace("_", ""): name
    for name, known in _SPELLINGS.items()
    for spelling in known.split()
}

Mapped = dict[str, list[str]]  # the user's own column names, for any of our fields
Chunk = dict[str, np.ndarray]  # rows of each field; `place` numbers them as the user would


Parts = tuple[tuple[str, int], ...]  # names and sizes


@dataclass(frozen=True)
class Options:
    """What the user has said about a file."""

    # `auto`: the file's, which some formats may lack. `optional`: the file's, if it has one.
    cost: Literal["auto", "required", "optional", "termination"] = "auto"
    time_limit: int | None = None
    mapped: Mapped = field(default_factory=dict)
    no_header: bool = False
    hold: bool = False
    period: float | None = None
    day_first: bool | None = None
    long: tuple[str, str] | None = None  # the columns with each row's tag and its value
    join: bool = False
    # For reading single signals: a column may be missing, and rows of other tags are skipped.
    partial: bool = False
    tags: tuple[str, ...] = ()


class MissingColumnError(SaferlError):
    """The file may be whole, and only laid out otherwise than the flags say."""


@dataclass
class Source:
    path: Path
    fields: Collection[str]
    obs_size: int
    action_size: int
    chunks: Iterator[Chunk]
    place_name: str = "row"
    cost_is_optional: bool = False  # true of formats that were not made for safe RL
    action_units: Literal["task", "unit"] = "task"
    assumptions: list[str] = field(default_factory=list)
    parts: Parts = ()  # of the observation, where the file names them
    action_parts: Parts = ()
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by what they were
    clock_is_in_seconds: bool = False  # or else its unit is unknown
    ordered: bool = False  # by the format's own rules
    mapped: Mapped = field(default_factory=dict)
    layout: dict[str, list[int]] = field(default_factory=dict)  # a table's columns, by field


def joined(source: Source, *parts: Iterable[Chunk]) -> Chunk:
    chunks, size = [], 0
    for chunk in itertools.chain(*parts):
        chunks.append(chunk)
        size += sum(values.nbytes for values in chunk.values())
        require_memory(4 * size, f"Reading {source.path} whole", "Split it into several files.")
    return {name: np.concatenate([it[name] for it in chunks]) for c in chunks[:1] for name in c}


def plain(name: str) -> str:
    """Letter case and punctuation do not matter."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def ignored_note(names: Collection[str]) -> list[str]:
    named = [repr(name) for name in names if name]
    return [f"These {len(named)} fields were ignored: {listed(named)}."] if named else []


def field_named(name: str) -> str | None:
    return _FIELDS.get(plain(name))


def require_fields(path: Path, fields: Collection[str], found: Collection[str]) -> None:
    if missing := [name for name in ("obs", "action") if name not in fields]:
        raise MissingColumnError(
            f"{path} has no {' and no '.join(missing)} in its fields: {listed(found)}. Name them "
            "obs_0, obs_1, ..., action_0, ..., or map its columns with saferl import "
            "--obs a,b --action c, and --episode, --reward-column, --cost-column or --time-column."
        )


def listed(names: Collection[str]) -> str:
    shown = ", ".join(" ".join(name.split())[:40] for name in list(names)[:40])
    return f"{shown} and {len(names) - 40:,} more" if len(names) > 40 else shown


def check_size(path: Path, rows: int, width: int) -> None:
    if rows > MAX_ROWS or width > MAX_WIDTH or rows * width > MAX_VALUES:
        raise SaferlError(
            f"{path} declares {rows:,} rows of {width:,} values, over the limit of {MAX_ROWS:,} "
            f"rows, {MAX_WIDTH:,} a row or {MAX_VALUES:,} in all. Split the file."
        )


def check_unpacked(path: Path, size: int) -> None:
    if size > MAX_UNPACKED:
        raise SaferlError(
            f"{path} unpacks to over {MAX_UNPACKED // 10**6} MB, which is the limit for its "
            "format. Save it as CSV or Parquet."
        )


def chunk_rows(width: int) -> int:
    return max(16, _CHUNK_VALUES // max(width, 1))
