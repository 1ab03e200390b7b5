"""What is said and set up before a stage drives a real machine."""

import json

from saferl_core.common.files import write_json
from saferl_core.common.records import STAGES
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.envs.machine.account import Account
from saferl_core.envs.machine.books import Books, count_pages
from saferl_core.jobs.definition import Ingredients, key_of
from saferl_core.jobs.stage import Stage

_NAMED_CHANGES = 6  # in a message, so that it stays readable


def open_account(
    stage: Stage, ingredients: Ingredients, params: Params, task: Task, workspace: Workspace
) -> Account:
    """`ingredients` are those that the stage's steps depend on."""
    books, allowed = Books(workspace, params.env.machine), params.runtime.max_violations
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
    ever, note = count_pages(books.pages()), workspace.state / "driven" / f"{stage.name}.json"
    before = json.loads(note.read_bytes()) if note.exists() else ingredients
    if changed := sorted({name for name, _ in before.items() ^ ingredients.items()}):
        print(
            f"{stage.name} starts over, as {' and '.join(changed[:_NAMED_CHANGES])} changed. That "
            f"costs up to {budgets[stage.name]:,} steps. Undoing it brings the earlier ones back."
        )
    write_json(note, ingredients)
    print(
        f"{stage.name} will drive the machine. Steps at most: {to_come}. The run stops at "
        f"{allowed} violations. Its books hold {ever.steps:,} steps and {ever.violations:,} "
        "violations so far.",
        flush=True,
    )
    return account
