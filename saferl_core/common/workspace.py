"""Where a run keeps what it makes."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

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
    def machine(self) -> Path:
        """A link to the books of the machine that was last driven from here."""
        return Path(os.environ.get(PROJECT_VARIABLE, self.state)) / "machine"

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

    def has_finished(self, stage: str) -> bool:
        return (self.data / stage / "record.json").exists()
