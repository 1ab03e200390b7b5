"""The user's files as data for a task, alone or beside our own."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.task import Task
from saferl_core.datasets.importers.detect import data_files, open_data
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.parquet import (
    Header,
    count_rows,
    gather,
    stream_transitions,
    write_transitions,
)
from saferl_core.datasets.transitions import Transitions

_TOLERANCE = 0.01  # of an action's range, for logs that were rounded


class Mixture:
    """Entering it reads and checks every file, so that a fault shows before any long work."""

    def __init__(
        self,
        task: Task,
        files: Path | None,
        needs_cost: bool,
        scratch: Path,
        needs_reward: bool = False,
    ) -> None:
        self._task, self._files, self._needs_cost = task, files, needs_cost
        self._parent, self._needs_reward = scratch, needs_reward
        self._read_before: dict[bytes, Path] = {}
        self.steps = self.violations = 0

    def __enter__(self) -> Self:
        self._parent.mkdir(parents=True, exist_ok=True)
        self._scratch = TemporaryDirectory(dir=self._parent, prefix="importing-")
        self._converted = Path(self._scratch.name) / "files.parquet"
        files = data_files(self._files) if self._files else []
        try:
            write_transitions(self._converted, Header.of(self._task), _join(map(self._read, files)))
        except BaseException:
            self._scratch.cleanup()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def after(self, ours: Iterable[Transitions]) -> Iterator[Transitions]:
        return _join([ours, stream_transitions(self._converted)])

    def load(self, ours: Path | None) -> Transitions:
        tables = self.after(
            replace(t, extras={}) for t in (stream_transitions(ours) if ours else ())
        )
        return gather(tables, self.steps + (count_rows(ours) if ours else 0), Header.of(self._task))

    def _read(self, path: Path) -> Iterator[Transitions]:
        header, tables = open_data(path, "required" if self._needs_cost else "optional")
        task = self._task
        if header.task is not None:
            task.require_same(header.task, str(path))
        if (header.obs_size, header.action_size) != (task.obs_size, task.actions.size):
            raise SaferlError(
                f"{path} has {header.obs_size} observations and {header.action_size} actions, but "
                f"{task.id} has {task.obs_size} and {task.actions.size}. Set env.id to its task."
            )
        if self._needs_reward and not header.has_reward:
            raise SaferlError(f"{path} has no reward for IQL to learn from. Add one.")
        columns, digest = _matching_columns(path, header, task), hashlib.sha256()
        for assumption in header.assumptions:
            warn(f"{path}: {assumption}")
        for table in tables:
            table = replace(table, obs=table.obs[:, columns], next_obs=table.next_obs[:, columns])
            digest.update(np.column_stack([table.obs, table.action]).tobytes())
            action, proposed = (
                self._fit(path, header, table, name) for name in ("action", "proposed")
            )
            broken = broke_a_limit(task, table.next_obs, {})
            table.cost = np.where(broken, np.maximum(table.cost, 1), table.cost)
            self.steps += len(table)
            self.violations += int(table.violated.sum())
            yield replace(table, action=action, proposed=proposed, extras={})
        if (earlier := self._read_before.setdefault(digest.digest(), path)) != path:
            warn(f"{path} holds the same steps as {earlier}, so they count twice. Remove one.")

    def _fit(self, path: Path, header: Header, table: Transitions, column: str) -> np.ndarray:
        actions, values = self._task.actions, getattr(table, column)
        low, high = np.array(actions.low, np.float32), np.array(actions.high, np.float32)
        whole = actions.choices or actions.whole
        if header.action_units == "unit":
            values = (high + low) / 2 + (high - low) / 2 * values
        fitted: np.ndarray = np.clip(values.round() if whole else values, low, high)
        wrong = np.abs(fitted - values) > (
            0 if actions.choices else 0.5 if whole else _TOLERANCE * (high - low)
        )
        if wrong.any():
            row = int(wrong.any(1).argmax())
            raise SaferlError(
                f"{path}, episode {table.episode[row]} step {table.step[row]}: {values[row]} is "
                f"not an action of {self._task.id} ({low} to {high}). Rescale or clip the actions."
            )
        return fitted


def _matching_columns(path: Path, header: Header, task: Task) -> np.ndarray:
    """The file's columns in the task's order: by name, wherever both have names."""
    if task.keyed and dict(header.parts).keys() & task.columns().keys():
        ours = [(part.name, part.size) for part in task.parts]
    elif {name for name, _ in header.parts} & set(task.names):
        ours = [(name, 1) for name in task.names]
    else:
        if header.parts and (task.keyed or task.names):
            warn(f"{path} names its observations otherwise than {task.id}, so they go by position.")
        return np.arange(task.obs_size)
    if sorted(header.parts) != sorted(ours):
        raise SaferlError(
            f"{path} has the observations {dict(header.parts)}, but {task.id} has {dict(ours)}. "
            "Make their names and sizes agree."
        )
    ends = dict(zip(dict(header.parts), np.cumsum([size for _, size in header.parts]), strict=True))
    return np.concatenate([np.arange(ends[name] - size, ends[name]) for name, size in ours])


def _join(sources: Iterable[Iterable[Transitions]]) -> Iterator[Transitions]:
    """One after another, with episode ids shifted so that no two sources share one."""
    unused = 0
    for source in sources:
        shift = unused
        for table in source:
            if len(table):
                unused = max(unused, shift + int(table.episode.max()) + 1)
                yield replace(table, episode=table.episode + shift)
