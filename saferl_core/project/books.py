"""`saferl machine`: the books, and the owner's word that a stop has been seen."""

from datetime import datetime

from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import settings_of
from saferl_core.envs.machine.books import Books
from saferl_core.envs.machine.pages import Counts, count_page
from saferl_core.evaluation.tables import print_table
from saferl_core.jobs.driving import consent

_HEADINGS = ("run", "last step", "steps", "violations", "lost", "late", "acknowledged")


def show_books(workspace: Workspace, acknowledge: bool, retrain: bool) -> None:
    params = settings_of(workspace)
    books, allowed = Books(workspace, params.env), params.runtime.max_violations
    if retrain:
        consent(workspace)
        for note in workspace.driven.glob("*.json"):  # whose changes are only the upgrade's
            note.unlink()
        print("The next run may drive the machine anew. The allowance is as it was.")
    if not books.pages():
        print(f"{params.env.id} has no books yet, as it has not been driven.")
        return
    if acknowledge:
        books.acknowledge()
    seen, rows, total = books.marked("acknowledged"), [], Counts()
    for page in books.pages():
        total += (counts := count_page(page))
        when = f"{datetime.fromtimestamp(page.stat().st_mtime):%Y-%m-%d %H:%M}"
        rows.append(
            [page.name.partition("-")[0], when, *_cells(counts), "yes" * (page.name in seen)]
        )
    print_table(_HEADINGS, [*rows, ["all", "", *_cells(total), ""]])
    left, place = max(0, allowed - books.outstanding().faults), books.pages()[-1].parent
    print(f"{left} of runtime.max_violations {allowed} are left. The steps are in {place}.")


def _cells(counts: Counts) -> list[str]:
    return [f"{number:,}" for number in vars(counts).values()]
