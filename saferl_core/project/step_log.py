"""`saferl machine`: the step log, and the owner's word that a stop has been seen."""

from datetime import datetime

from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import settings_of
from saferl_core.evaluation.tables import print_table
from saferl_core.hardware.log_file import Counts, count_file
from saferl_core.hardware.step_log import StepLog
from saferl_core.jobs.driving import consent

_HEADINGS = ("run", "last step", "steps", "violations", "lost", "late", "acknowledged")


def show_step_log(workspace: Workspace, acknowledge: bool, retrain: bool) -> None:
    params = settings_of(workspace)
    step_log, allowed = StepLog(workspace, params.env), params.runtime.max_violations
    if retrain:
        consent(workspace)
        for note in workspace.driven.glob("*.json"):  # whose changes are only the upgrade's
            note.unlink()
        print("The next run may drive the machine anew. The violation budget is as it was.")
    if not step_log.files():
        print(f"{params.env.id} has no step log yet, as it has not been driven.")
        return
    if acknowledge:
        step_log.acknowledge()
    seen, rows, total = step_log.marked("acknowledged"), [], Counts()
    for file in step_log.files():
        total += (counts := count_file(file))
        when = f"{datetime.fromtimestamp(file.stat().st_mtime):%Y-%m-%d %H:%M}"
        stage = file.name.partition("-")[0]
        rows.append([stage, when, *_cells(counts), "yes" if file.name in seen else ""])
    print_table(_HEADINGS, [*rows, ["all", "", *_cells(total), ""]])
    left, place = max(0, allowed - step_log.outstanding().faults), step_log.files()[-1].parent
    print(f"{left} of runtime.max_violations {allowed} are left. The steps are in {place}.")


def _cells(counts: Counts) -> list[str]:
    return [f"{number:,}" for number in vars(counts).values()]
