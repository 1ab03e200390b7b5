"""What a stage is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saferl_core.common.records import Point
from saferl_core.common.tally import Tally
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.nn.hardware import Hardware
from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.runtime.job import Job
from saferl_core.runtime.runner import drive
from saferl_core.runtime.settings import RuntimeSettings
from saferl_core.tracking.live import LiveRun


@dataclass(frozen=True)
class Skipped:
    reason: str


Summary = dict[str, Any] | Skipped


@dataclass
class Context:
    name: str
    task: Task
    params: Params  # resolved, and only the keys that the stage declares
    runtime: RuntimeSettings
    workspace: Workspace
    live: LiveRun
    resume: Path
    tally: Tally  # of every environment that the stage makes
    curve: list[Point] = field(default_factory=list)

    @property
    def out(self) -> Path:
        return self.workspace.data / self.name

    def drive(self, job: Job) -> None:
        """To its end, from its last checkpoint if it has one."""
        self.live.start(self.resume)
        interval = self.runtime.checkpoint_seconds
        drive(self.name, job, Checkpoints(self.resume, self.tally), interval, self.live.log)
        self.curve = job.curve.points


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Context], Summary]
    reads: tuple[str, ...]  # sections or dotted keys of params.yaml
    files: tuple[str, ...]  # keys that name the user's files
    upstream: tuple[str, ...]
    # From the params, a tally, and the task as it was recorded upstream. None: as recorded.
    describe: Callable[[Params, Tally, Task | None], Task] | None = None
    follows: tuple[str, ...] = ()  # keys that it never reads, but that its `auto` values follow

    @property
    def drives(self) -> bool:
        """Whether it steps the task."""
        return self.describe is not None


def hardware_of(params: Params) -> Hardware:
    return Hardware(params.device, params.bfloat16)
