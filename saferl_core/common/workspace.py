"""Where a run keeps what it makes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from saferl_core.common.files import write_json
from saferl_core.common.records import DATA, STAGES, Record, read_record

PROJECT_VARIABLE = "SAFERL_PROJECT_STATE"  # how a sweep's trials know the project that they serve


def users_state() -> Path:
    """What belongs to a machine or a model, and so to no one project."""
    return platformdirs.user_state_path("saferl")


@dataclass(frozen=True)
class Workspace:
    data: Path  # a folder for each stage's outputs
    state: Path  # what outlasts them: the MLflow store, checkpoints and locks

    @classmethod
    def at(cls, folder: Path) -> "Workspace":
        return cls(folder.resolve() / DATA, folder.resolve() / ".saferl")

    @classmethod
    def here(cls) -> "Workspace":
        """State stays in the real project, even while DVC runs an experiment in a folder that it
        will throw away."""
        return cls(DATA, cls.at(Path(os.environ.get("DVC_ROOT", "."))).state)

    @classmethod
    def holding(cls, file: Path) -> "Workspace | None":
        """The one among whose stages' outputs this file lies."""
        for folder in file.absolute().parents:
            if folder.name in STAGES and folder.parent.name == DATA.name:
                return cls.at(folder.parents[1])
        return None

    @property
    def root(self) -> Path:
        return self.data.absolute().parent

    @property
    def shared_state(self) -> Path:
        """The project's own `state`, which a sweep's trials share."""
        return Path(os.environ.get(PROJECT_VARIABLE, self.state))

    @property
    def machine(self) -> Path:
        """A link to the step log of the machine that was last driven from here."""
        return self.shared_state / "machine"

    @property
    def driven(self) -> Path:
        """Notes on how each stage last drove it."""
        return self.machine.with_name("driven")

    @property
    def last_call(self) -> Path:
        """The keys that other commands need, where `api.run` stands in for params.yaml."""
        return self.state / "last-call.json"

    def record(self, stage: str) -> Record:
        return read_record(stage, self.data)

    @contextmanager
    def timing(self, key: str) -> Iterator[None]:
        """Adds up a stage's attempts. Its record holds no time, as that must repeat exactly."""
        began = time.monotonic()
        try:
            yield
        finally:
            seconds = self.seconds_spent(key) + time.monotonic() - began
            write_json(self.shared_state / "seconds" / key, seconds)

    def seconds_spent(self, key: str) -> float:
        """0, if that stage ran on another computer."""
        note = self.shared_state / "seconds" / key
        return float(note.read_bytes() or 0) if note.is_file() else 0.0

    def has_finished(self, stage: str) -> bool:
        return (self.data / stage / "record.json").exists()
