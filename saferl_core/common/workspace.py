"""Where a run keeps what it makes."""

import os
from dataclasses import dataclass
from pathlib import Path

from saferl_core.common.records import DATA, Record, read_record

MACHINE_VARIABLE = "SAFERL_MACHINE_LOGS"  # how a sweep keeps its trials' logs in the project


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

    @property
    def machine(self) -> Path:
        """The logs of a real machine's steps."""
        return Path(os.environ.get(MACHINE_VARIABLE, self.state / "machine"))

    @property
    def last_call(self) -> Path:
        """The keys that other commands need, where `api.run` stands in for params.yaml."""
        return self.state / "last-call.json"

    def record(self, stage: str) -> Record:
        return read_record(stage, self.data)

    def has_finished(self, stage: str) -> bool:
        return (self.data / stage / "record.json").exists()
