"""What is said and set up before a stage drives a real machine."""

import json

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE, write_json
from saferl_core.common.imports import tree_hash, versions_of
from saferl_core.common.records import STAGES
from saferl_core.common.task import LOGS_ID, Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.envs.machine.account import Account
from saferl_core.envs.machine.books import Books
from saferl_core.envs.machine.pages import count_pages
from saferl_core.jobs.definition import LIBRARIES, Ingredients, digest, key_of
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


def open_account(
    stage: Stage, ingredients: Ingredients, params: Params, task: Task, workspace: Workspace
) -> Account:
    """`ingredients` are those that the stage's steps depend on."""
    books, allowed = Books(workspace, params.env, task), params.runtime.max_violations
    account = Account(books, workspace, stage.name, key_of(ingredients), allowed)
    tested = params.evaluate.episodes * (bool(params.online.steps) + bool(params.env.controller))
    budgets = {
        "sample_offline": params.sample.steps,
        "train_online": params.online.steps,
        "evaluate": tested * task.max_episode_steps,
    }
    if not budgets[stage.name]:
        return account
    ahead = STAGES[STAGES.index(stage.name) :]
    to_come = ", ".join(f"{name} {steps:,}" for name, steps in budgets.items() if name in ahead)
    ever, note = count_pages(books.pages()), workspace.driven / f"{stage.name}.json"
    before = json.loads(note.read_bytes()) if note.exists() else ingredients
    if changed := sorted({name for name, _ in before.items() ^ ingredients.items()}):
        print(
            f"{stage.name} starts over, as {' and '.join(changed[:_NAMED_CHANGES])} changed. That "
            f"costs up to {budgets[stage.name]:,} steps. Undoing it brings the earlier ones back."
        )
    write_json(note, ingredients)
    print(
        f"{stage.name} will drive the machine. Steps at most: {to_come}. The run ends at "
        f"{allowed} violations. Its books hold {ever.steps:,} steps and {ever.violations:,} "
        "violations so far.",
        flush=True,
    )
    return account
