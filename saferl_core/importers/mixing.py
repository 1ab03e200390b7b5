"""Several files as one data set: for `saferl import`, or for a task, alone or beside our own."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.task import Task
from saferl_core.common.task_matching import require_same_task
from saferl_core.datasets import parquet
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.parquet import Header
from saferl_core.datasets.transitions import Transitions
from saferl_core.importers.detect import data_files, open_data
from saferl_core.importers.source import MissingColumnError, Parts, plain

_IN_ORDER = 0.25  # of the rows at least: the others may be ends of episodes, or follow a gap
_LEAST_PAIRS = 10  # of rows, to tell by
_TOLERANCE = 0.01  # of an action's range, for logs that were rounded

Opened = tuple[Header, Iterator[Transitions]]


def convert_all(
    files: list[Path], read: Callable[[Path], Opened], scratch: Path
) -> dict[Path, Path]:
    """Each file, and its copy in our format. One that repeats another's steps is left out."""
    copies, seen = {}, dict[bytes, Path]()
    for index, file in enumerate(files):
        (header, tables), digest = read(file), hashlib.sha256()
        hashed = (digest.update(np.hstack([t.obs, t.action]).tobytes()) or t for t in tables)  # type: ignore[func-returns-value]
        parquet.write_transitions(copy := scratch / f"{index}.parquet", header, hashed)
        if (earlier := seen.setdefault(digest.digest(), file)) == file:
            copies[file] = copy
        else:
            warn(f"{file} holds the same steps as {earlier}, and was left out.")
    return copies


def open_folder(path: Path, read: Callable[[Path], Opened], scratch: Path) -> Opened:
    """All its files, which must have the same columns. Each is one episode or more."""
    if len(files := data_files(path)) == 1:
        return read(files[0])
    try:
        copies = convert_all(files, read, scratch)
    except MissingColumnError as error:
        raise SaferlError(f"{error} If the files are signals of one run, add --join.") from error
    headers = {file: parquet.read_header(copy) for file, copy in copies.items()}
    first, shared = headers[files[0]], {"assumptions", "period"}
    for file, header in headers.items():
        has_the_same_fields = header.model_dump(exclude=shared) == first.model_dump(exclude=shared)
        ratio = header.period / first.period if header.period and first.period else 1.0
        if not has_the_same_fields or abs(ratio - 1) >= 0.1:
            raise SaferlError(
                f"{file} has other columns or another period than {files[0]}. "
                "Import it apart, or add --period."
            )
    said = dict.fromkeys(note for header in headers.values() for note in header.assumptions)
    tables = _join(map(parquet.stream_transitions, copies.values()))
    return first.model_copy(update={"assumptions": tuple(said)}), tables


class Needs(NamedTuple):
    """What a stage cannot do without in the user's files."""

    cost: bool = False
    reward: bool = False
    episode_order: bool = False


class Mixture:
    """Entering it reads and checks every file, so that a fault shows before any long work."""

    def __init__(self, task: Task, files: Path | None, needs: Needs, scratch: Path) -> None:
        self._task, self._files, self._needs, self._parent = task, files, needs, scratch
        self.are_in_order = True
        self._period = task.period
        named = tuple((part.name, part.size) for part in task.parts) if task.keyed else ()
        self._obs: Parts = tuple((name, 1) for name in task.names) or named
        self._keys, self._actions = named, tuple((name, 1) for name in task.action_names)

    def __enter__(self) -> Self:
        self._parent.mkdir(parents=True, exist_ok=True)
        self._scratch = TemporaryDirectory(dir=self._parent, prefix="importing-")
        try:
            files = data_files(self._files) if self._files else []
            copies = convert_all(files, self._open, Path(self._scratch.name))
            for file, copy in copies.items():
                self._check_order(file, copy)
            self._copies = copies.values()
        except BaseException:
            self._scratch.cleanup()
            raise
        self.steps = sum(map(parquet.count_rows, self._copies))
        self.violations = sum(int(table.violated.sum()) for table in self.after(()))
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def after(self, ours: Iterable[Transitions]) -> Iterator[Transitions]:
        return _join([ours, *map(parquet.stream_transitions, self._copies)])

    def load(self, ours: Path | None) -> Transitions:
        own = (replace(t, extras={}) for t in (parquet.stream_transitions(ours) if ours else ()))
        rows = self.steps + (parquet.count_rows(ours) if ours else 0)
        return parquet.gather(self.after(own), rows, Header.of(self._task))

    def _check_order(self, file: Path, copy: Path) -> None:
        """In an episode, each row begins where the one before it ended."""
        pairs = joined = 0
        for table in parquet.stream_transitions(copy):
            pairs += int((~table.terminated[:-1]).sum())
            joined += int(((table.next_obs[:-1] == table.obs[1:]).all(1) & ~table.ended[:-1]).sum())
        if pairs < _LEAST_PAIRS or joined > pairs * _IN_ORDER:
            return
        self.are_in_order = False
        problem = (
            f"{file} is not in episode order: only {joined:,} of its rows begin where the one "
            "before ended."
        )
        if self._needs.episode_order:
            raise SaferlError(f"{problem} Sort it, or add an `episode` and a `step` to each row.")
        warn(f"{problem} Its rows are learned from one by one, and count as no episodes.")

    def _open(self, path: Path) -> Opened:
        header, tables = open_data(path, "required" if self._needs.cost else "optional")
        task = self._task
        if header.task is not None:
            require_same_task(task, header.task, str(path))
        if (header.obs_size, header.action_size) != (task.obs_size, task.actions.size):
            raise SaferlError(
                f"{path} has {header.obs_size} observations and {header.action_size} actions, but "
                f"{task.id} has {task.obs_size} and {task.actions.size}. Set env.id to its task."
            )
        self._period = self._period or header.period
        if header.period and not _same_period(header, self._period or 0.0):
            raise SaferlError(
                f"{path} has a step every {header.period:g}, where env.period or the first file "
                f"has {self._period:g}. Use saferl import --period, or correct env.period."
            )
        if self._needs.reward and not header.has_reward:
            raise SaferlError(f"{path} has no reward for IQL to learn from. Add one.")
        for assumption in header.assumptions:
            warn(f"{path}: {assumption}")
        # Where the task has no names, later files must follow the first.
        self._obs, self._actions = self._obs or header.parts, self._actions or header.action_parts
        ours = self._keys if dict(header.parts).keys() & dict(self._keys).keys() else self._obs
        entries = _by_name(path, "observations", header.parts, ours)
        actions = _by_name(path, "actions", header.action_parts, self._actions)
        return Header.of(task), (self._fitted(path, header, t, entries, actions) for t in tables)

    def _fitted(
        self,
        path: Path,
        header: Header,
        table: Transitions,
        entries: list[int] | slice,
        order: list[int] | slice,
    ) -> Transitions:
        task, actions = self._task, self._task.actions
        obs, next_obs = table.obs[:, entries], table.next_obs[:, entries]
        table = replace(table, obs=obs, next_obs=next_obs, extras={})
        low, high = np.array(actions.low, np.float32), np.array(actions.high, np.float32)
        whole = actions.choices or actions.whole
        slack = 0 if actions.choices else 0.5 if whole else _TOLERANCE * (high - low)
        for column in ("action", "proposed"):
            values = getattr(table, column)[:, order]
            if header.action_units == "unit":
                values = (high + low) / 2 + (high - low) / 2 * values
            fitted = np.clip(values.round() if whole else values, low, high)
            setattr(table, column, fitted)
            for row in np.flatnonzero((np.abs(fitted - values) > slack).any(1)):
                raise SaferlError(
                    f"{path}, episode {table.episode[row]} step {table.step[row]}: {values[row]} "
                    f"is not an action of {task.id} ({low} to {high}). Rescale or clip the actions."
                )
        broken = broke_a_limit(task, table.next_obs, {})
        table.cost = np.where(broken, np.maximum(table.cost, 1), table.cost)
        crashed = broken & table.truncated & (not task.episodes_go_on)
        table.terminated, table.truncated = table.terminated | crashed, table.truncated & ~crashed
        return table


def _same_period(header: Header, seconds: float) -> bool:
    """A clock of unknown unit may count in seconds, or in thousandths, millionths or billionths."""
    assert header.period is not None
    powers = range(1 if header.period_is_in_seconds else 4)
    return any(abs(header.period / (seconds * 1000**power) - 1) < 0.1 for power in powers)


def entry_names(parts: Parts) -> list[str]:
    return [name if size == 1 else f"{name}_{i}" for name, size in parts for i in range(size)]


def _by_name(path: Path, what: str, theirs: Parts, ours: Parts) -> list[int] | slice:
    """The file's columns in our order. One vector, or a file without names, goes by position."""
    found, wanted = entry_names(theirs), entry_names(ours)
    if len(found) < 2 or len(theirs) == 1 or not wanted:
        return slice(None)
    if sorted(found) != sorted(wanted):
        found, wanted = list(map(plain, found)), list(map(plain, wanted))
    if sorted(found) != sorted(wanted) or len(set(found)) < len(found):
        raise SaferlError(
            f"{path} has the {what} {dict(theirs)}, but the task has {dict(ours)}. "
            "Make their names agree."
        )
    return [found.index(name) for name in wanted]


def _join(sources: Iterable[Iterable[Transitions]]) -> Iterator[Transitions]:
    """One after another, with episode ids shifted so that no two sources share one."""
    unused = 0
    for source in sources:
        shift = unused
        for table in filter(len, source):
            unused = max(unused, shift + int(table.episode.max()) + 1)
            yield replace(table, episode=table.episode + shift)
