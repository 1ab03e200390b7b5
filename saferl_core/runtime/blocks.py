"""Parts of a stage's work in the store, so that a rerun of `evaluate` plays only new episodes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from saferl_core.common.files import write_json
from saferl_core.common.hashing import digest
from saferl_core.common.opened_files import FileLog
from saferl_core.common.step_counter import StepCounter
from saferl_core.runtime.store import Hashes, ResultStore

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class BlockCache:
    """`key` stands for the agents, the task and the seed. A block's name says the rest."""

    store: ResultStore
    key: str
    machine_key: str
    log: FileLog  # of the stage
    named: set[Path]
    forced: bool = False

    def on_the_machine(self) -> "BlockCache":
        return replace(self, key=self.machine_key)

    def holds(self, name: object) -> bool:
        return not self.forced and self.store.find(self._key(name), self.named) is not None

    def files(self, name: object, counter: StepCounter, make: Callable[[Path], object]) -> Path:
        """A folder that `make` has filled, now or before. `counter` gets its steps either way."""
        if self.forced:
            self.store.forget(self._key(name))
        if entry := self.store.find(self._key(name), self.named):
            self.log.add(map(self.store.files.path_of, entry.files))
            counter.add_earlier(*json.loads((entry.content / ".spent").read_bytes()))
            return entry.content

        def make_and_count(folder: Path) -> Hashes:
            steps, violations = counter.steps, counter.violations
            make(folder)
            write_json(folder / ".spent", [counter.steps - steps, counter.violations - violations])
            return self.store.files.read_in(self.log)

        return self.store.add(self._key(name), make_and_count).content

    def arrays(
        self, name: object, counter: StepCounter, make: Callable[[], dict[str, Arrays]]
    ) -> dict[str, Arrays]:
        """Named tables of columns."""

        def store(folder: Path) -> None:
            for table, columns in make().items():
                np.savez(folder / f"{table}.npz", np.array(list(columns)), *columns.values())

        return {path.stem: _read(path) for path in self.files(name, counter, store).glob("*.npz")}

    def _key(self, name: object) -> str:
        return f"{self.key}-{digest(name)}"


def _read(path: Path) -> Arrays:
    with np.load(path) as file:
        names, *columns = (file[f"arr_{index}"] for index in range(len(file)))
    return dict(zip(names.tolist(), columns, strict=True))
