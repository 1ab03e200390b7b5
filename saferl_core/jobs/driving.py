"""What is said and set up before a stage drives a real machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE, write_json
from saferl_core.common.hashing import digest, tree_hash
from saferl_core.common.imports import versions_of
from saferl_core.common.records import STAGES
from saferl_core.common.task import LOGS_ID
from saferl_core.common.workspace import Workspace
from saferl_core.evaluation.stop_report import write_stop_report
from saferl_core.hardware.log_file import count_files
from saferl_core.hardware.stage_log import StageLog
from saferl_core.hardware.step_log import StepLog
from saferl_core.jobs.going_on import shorter_run
from saferl_core.jobs.inputs import LIBRARIES, Ingredients, key_of
from saferl_core.jobs.plan import Plan
from saferl_core.jobs.stages import Stage

_NAMED_CHANGES = 6  # in a message, so that it stays readable


def require_consent(workspace: Workspace) -> None:
    """New code would train anew, and nobody may have meant the machine to move for that."""
    note = workspace.driven / "software"
    if note.exists() and json.loads(note.read_bytes()) == _software():
        return
    trained = [workspace.record(stage) for stage in STAGES if workspace.has_finished(stage)]
    if any(workspace.driven.glob("*.json")) or any(
        record.params.get("env.real") and record.task.id != LOGS_ID for record in trained
    ):
        raise SaferlError(
            "This project's machine was driven with another saferl, other libraries or from "
            "another computer, so going on would drive it anew. Nothing has moved, and the trained "
            "agent can be exported as it is. To agree, run: saferl machine --retrain"
        )
    consent(workspace)


def consent(workspace: Workspace) -> None:
    write_json(workspace.driven / "software", _software())


def _software() -> str:
    return digest([tree_hash(PACKAGE), versions_of(LIBRARIES)])


@contextmanager
def driving(stage: Stage, ingredients: Ingredients, plan: Plan) -> Iterator[StageLog]:
    """Hold the machine for a stage. If that does not finish, it leaves a report of why."""
    params, task, workspace = plan.params, plan.task, plan.workspace
    with StepLog(workspace, params.env, task).locked():
        stage_log = _open_account(stage, ingredients, plan)
        try:
            yield stage_log
        except Exception as error:
            path = workspace.data / stage.name / "report.html"
            # A refusal must not hide the cause of the stop before it.
            if stage_log.last_steps or not path.exists():
                write_stop_report(path, stage.name, task, error, stage_log)
            print(f"{stage.name} did not finish. Its report is {path}", flush=True)
            raise
        stage_log.settle()


def _open_account(stage: Stage, ingredients: Ingredients, plan: Plan) -> StageLog:
    """`ingredients` are those that the stage's steps depend on."""
    params, task, workspace = plan.params, plan.task, plan.workspace
    step_log, allowed = StepLog(workspace, params.env, task), params.runtime.max_violations
    stage_log = StageLog(step_log, workspace, stage.name, key_of(ingredients), allowed)
    has_an_agent = bool(params.online.steps or params.env.simulator)
    tested = params.evaluate.episodes * (has_an_agent + bool(params.env.controller))
    budgets = {
        "sample_offline": params.sample.steps,
        "train_online": params.online.steps,
        "evaluate": tested * task.max_episode_steps,
    }
    if not budgets[stage.name]:
        return stage_log
    ahead = STAGES[STAGES.index(stage.name) :]
    to_come = ", ".join(f"{name} {steps:,}" for name, steps in budgets.items() if name in ahead)
    ever, note = count_files(step_log.files()), workspace.driven / f"{stage.name}.json"
    before = json.loads(note.read_bytes()) if note.exists() else ingredients
    changed = sorted({name for name, _ in before.items() ^ ingredients.items()})
    if not changed and workspace.has_finished(stage.name):  # then it is a file that the task opens
        changed = sorted(plan.store.files.changed(workspace.record(stage.name).files, set()))
    if stage.name == "train_online" and (shorter := shorter_run(workspace, params)):
        print(
            f"{stage.name} goes on from the {shorter.summary['steps']:,} steps that it has taken."
        )
    elif changed:
        print(
            f"{stage.name} starts over, as {' and '.join(changed[:_NAMED_CHANGES])} changed. That "
            f"costs up to {budgets[stage.name]:,} steps. Undoing it brings the earlier ones back."
        )
    write_json(note, ingredients)
    print(
        f"{stage.name} will drive the machine. Steps at most: {to_come}. The run ends at "
        f"{allowed} violations. Its step log holds {ever.steps:,} steps and {ever.violations:,} "
        "violations so far.",
        flush=True,
    )
    return stage_log
