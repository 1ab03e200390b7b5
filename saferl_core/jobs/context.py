"""What a stage's work is given, and what it gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saferl_core.common.records import Point
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.runtime.blocks import BlockCache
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
    out: Path  # it takes the place of the old outputs once the stage has finished
    counter: StepCounter  # of every environment that the stage makes; for a machine, its account
    blocks: BlockCache  # for parts of its work that a later run may reuse
    curve: list[Point] = field(default_factory=list)

    def drive(self, job: Job) -> None:
        """To its end, from its last checkpoint if it has one."""
        self.live.start(self.resume)
        interval = self.runtime.checkpoint_seconds
        drive(self.name, job, Checkpoints(self.resume, self.counter), interval, self.live.log)
        self.curve = job.curve.points
