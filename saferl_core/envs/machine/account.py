"""One stage's pages in a machine's books, and the allowance that it works under."""

import time
from collections import deque
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.records import STAGES
from saferl_core.common.tally import Tally
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.envs.machine.books import Books
from saferl_core.envs.machine.identity import project_mark
from saferl_core.envs.machine.pace import Pace
from saferl_core.envs.machine.pages import Page, count_pages

_SHOWN_STEPS = 15  # in the report of a stopped run


class Account(Tally):
    """Its counts include each attempt that this project left unfinished, under whatever params."""

    resumable = ()  # the books know better than a checkpoint

    def __init__(
        self, books: Books, workspace: Workspace, stage: str, key: str, allowed: int
    ) -> None:
        self.books, self._allowed = books, allowed
        self._stage, project = stage, project_mark(workspace)
        self._pace_note = workspace.driven / "pace"
        self._name, self._pattern = f"{stage}-{key}-{project}", f"{stage}-*-{project}-*.csv"
        self.last_steps: deque[dict[str, Any]] = deque(maxlen=_SHOWN_STEPS)
        with books.locked():
            books.adopt_the_projects()
            spent, self.faults = count_pages(self._own_pages()), books.outstanding().faults
        self.steps, self.violations = spent.steps, spent.violations

    def new_page(self, task: Task) -> Page:
        return Page(self.books.folder / f"{self._name}-{time.time_ns()}.csv", task)

    def pace(self) -> Pace | None:
        """A program of the user's has no first data to agree with."""
        return Pace(self._pace_note, self._stage == STAGES[0]) if self._stage in STAGES else None

    def settle(self) -> None:
        """The stage has finished, and its record holds these counts."""
        self.books.mark("settled", [page.name for page in self._own_pages()])

    def require_allowance(self) -> None:
        if self.faults >= self._allowed:
            counts = self.books.outstanding()
            lost = f", and {counts.lost_steps} steps whose outcome is unknown" * bool(
                counts.lost_steps
            )
            raise SaferlError(
                f"The machine has had {counts.violations} violations{lost}, so this run ends. "
                f"Its steps are in {self.books.folder}. Find the cause, and then run `saferl "
                "machine --acknowledge`, or raise runtime.max_violations."
            )

    def _own_pages(self) -> list[Path]:
        settled = self.books.marked("settled")
        pages = (page for page in self.books.pages() if page.match(self._pattern))
        return [p for p in pages if p.name not in settled or p.name.startswith(self._name)]
