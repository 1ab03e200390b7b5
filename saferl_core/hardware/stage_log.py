"""One stage's files in a machine's step log, and the violation budget that it works under."""

import time
from collections import deque
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.records import STAGES
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.hardware.identity import project_mark
from saferl_core.hardware.log_file import LogFile, count_files
from saferl_core.hardware.period_check import PeriodCheck
from saferl_core.hardware.step_log import StepLog

_SHOWN_STEPS = 15  # in the report of a stopped run


class StageLog(StepCounter):
    """Its counts include each attempt that this project left unfinished, under whatever params."""

    resumable = ()  # the step log knows better than a checkpoint

    def __init__(
        self, step_log: StepLog, workspace: Workspace, stage: str, key: str, allowed: int
    ) -> None:
        self.step_log, self._allowed = step_log, allowed
        self._stage, project = stage, project_mark(workspace)
        self._period_note = workspace.driven / "pace"
        self._name, self._pattern = f"{stage}-{key}-{project}", f"{stage}-*-{project}-*.csv"
        self.last_steps: deque[dict[str, Any]] = deque(maxlen=_SHOWN_STEPS)
        with step_log.locked():
            step_log.adopt_the_projects()
            spent, self.faults = count_files(self._own_files()), step_log.outstanding().faults
        self.steps, self.violations = spent.steps, spent.violations

    def add_earlier(self, steps: int, violations: int) -> None:
        """The step log holds them already."""

    def new_file(self, task: Task) -> LogFile:
        return LogFile(self.step_log.folder / f"{self._name}-{time.time_ns()}.csv", task)

    def period_check(self) -> PeriodCheck | None:
        """A program of the user's has no first data to agree with."""
        return (
            PeriodCheck(self._period_note, self._stage == STAGES[0])
            if self._stage in STAGES
            else None
        )

    def settle(self) -> None:
        """The stage has finished, and its record holds these counts."""
        self.step_log.mark("settled", [file.name for file in self._own_files()])

    def require_budget(self) -> None:
        if self.faults >= self._allowed:
            counts = self.step_log.outstanding()
            lost = ""
            if counts.lost_steps:
                lost = f", and {counts.lost_steps} steps whose outcome is unknown"
            raise SaferlError(
                f"The machine has had {counts.violations} violations{lost}, so this run ends. "
                f"Its steps are in {self.step_log.folder}. Find the cause, and then run `saferl "
                "machine --acknowledge`, or raise runtime.max_violations."
            )

    def _own_files(self) -> list[Path]:
        settled = self.step_log.marked("settled")
        files = (file for file in self.step_log.files() if file.match(self._pattern))
        return [p for p in files if p.name not in settled or p.name.startswith(self._name)]
