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
from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.runtime.job import Job
from saferl_core.runtime.kept import Kept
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
    tally: Tally  # of every environment that the stage makes; for a machine, its account
    kept: Kept  # for pieces of work that a later run may reuse
    kept_steps: Kept  # the same, for steps on a machine, which outlast our own code's changes
    curve: list[Point] = field(default_factory=list)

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
    describe: Callable[[Params, Tally, Task | None, Workspace], Task] | None = None
    slots: tuple[str, ...] = ()  # whose classes it runs
    calls: tuple[str, ...] = ()  # keys that name a function which only this stage calls
    follows: tuple[str, ...] = ()  # keys that it never reads, but that its `auto` values follow
    kept: int = 0  # earlier outputs that stay at hand, as DVC reruns it for keys that change none
    chooses_pieces: tuple[str, ...] = ()  # keys that only say which pieces of its work are wanted
    # What its steps on a machine do not depend on: keys, earlier stages, "saferl" or "libraries".
    spares_the_machine: tuple[str, ...] = ()

    @property
    def drives(self) -> bool:
        """Whether it may step a machine."""
        return self.describe is not None
