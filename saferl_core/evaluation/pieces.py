"""An evaluation is kept piece by piece, so that a rerun plays only what is new."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from saferl_core.common.files import write_json
from saferl_core.common.tally import Tally
from saferl_core.envs.machine.account import Account

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Pieces:
    """Each folder stands for the agents, the task and the seed. A name says the rest."""

    folder: Path
    machine_folder: Path | None = None

    def on_the_machine(self) -> "Pieces":
        assert self.machine_folder is not None
        return Pieces(self.machine_folder)

    def holds(self, name: object) -> bool:
        return self._place(name).exists()

    def files(self, name: object, tally: Tally, make: Callable[[Path], object]) -> Path:
        """A folder that `make` has filled, now or before. `tally` gets its steps either way."""
        place = self._place(name)
        if place.exists():
            if not isinstance(tally, Account):  # whose books hold them already
                tally.add(*json.loads((place / ".spent").read_bytes()))
            return place
        steps, violations = tally.steps, tally.violations
        with TemporaryDirectory(dir=self.folder) as partial:
            (made := Path(partial, "piece")).mkdir()
            make(made)
            write_json(made / ".spent", [tally.steps - steps, tally.violations - violations])
            if not place.exists():  # another experiment may have made it meanwhile
                made.rename(place)
        return place

    def arrays(
        self, name: object, tally: Tally, make: Callable[[], dict[str, Arrays]]
    ) -> dict[str, Arrays]:
        """Named tables of columns."""

        def store(folder: Path) -> None:
            for table, columns in make().items():
                np.savez(folder / f"{table}.npz", np.array(list(columns)), *columns.values())

        return {path.stem: _read(path) for path in self.files(name, tally, store).glob("*.npz")}

    def _place(self, name: object) -> Path:
        return (
            self.folder / hashlib.sha256(json.dumps(name, sort_keys=True).encode()).hexdigest()[:20]
        )


def _read(path: Path) -> Arrays:
    with np.load(path) as file:
        names, *columns = (file[f"arr_{index}"] for index in range(len(file)))
    return dict(zip(names.tolist(), columns, strict=True))
