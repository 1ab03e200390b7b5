"""What a stage leaves beside its outputs. A stage restored from the cache logs nothing, so this
is what later stages and MLflow go by. It holds no time or run id: outputs must repeat exactly."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import FORMAT_VERSION, check_version, write_json
from saferl_core.common.task import Description, Task

DATA = Path("data")
STAGES = ("sample_offline", "pretrain_critic_recovery", "train_online", "offline_iql", "evaluate")
Point = dict[str, float]  # one point of a curve: `step`, and whatever was measured then


class Record(Description):
    version: int = FORMAT_VERSION
    stage: str
    key: str
    task: Task
    params: dict[str, Any]  # the resolved values that the stage read
    skipped: bool = False
    summary: dict[str, Any] = Field(default_factory=dict)
    inputs: dict[str, str] = Field(default_factory=dict)  # the earlier stages' keys
    made_by: dict[str, str] = Field(default_factory=dict)  # hashes of the code and the user's files
    files: dict[str, str] = Field(default_factory=dict)  # the user's that it read, and their hashes
    outputs: str = ""  # their hash, from format 5 on
    spent: dict[str, int | None] | None = None  # steps and violations; unknown in format 1
    curve: list[Point] = Field(default_factory=list)

    def write(self, folder: Path) -> None:
        write_json(folder / "record.json", self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Record":
        path = folder / "record.json"
        try:
            content = json.loads(path.read_bytes())
            check_version(path, content["version"])
            return cls.model_validate(content)
        except (FileNotFoundError, KeyError, ValueError) as error:
            raise SaferlError(
                f"{path} is missing or damaged. Run dvc repro or dvc pull."
            ) from error


def read_record(stage: str, data: Path) -> Record:
    return Record.read(data / stage)
