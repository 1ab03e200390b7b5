"""`saferl machine`: the books, and the owner's word that a stop has been seen."""

from datetime import datetime
from pathlib import Path

from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import parse, read_yaml
from saferl_core.envs.machine.books import Books, Counts, count_page
from saferl_core.evaluation.tables import print_table

_HEADINGS = ("run", "last step", "steps", "violations", "lost", "late", "acknowledged")


def show_books(workspace: Workspace, acknowledge: bool) -> None:
    path = next(filter(Path.exists, (Path("params.yaml"), workspace.last_call)), None)
    params = parse(read_yaml(path) if path else {})
    books, allowed = Books(workspace, params.env.machine), params.runtime.max_violations
    if not books.pages():
        print(f"No machine has been driven yet: {books.folder} holds no books.")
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
    left = max(0, allowed - books.outstanding().faults)
    print(f"{left} of runtime.max_violations {allowed} are left. The steps are in {books.folder}.")


def _cells(counts: Counts) -> list[str]:
    return [f"{number:,}" for number in vars(counts).values()]
