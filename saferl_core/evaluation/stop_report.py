"""The report of a run on a machine that stopped before its end."""

from pathlib import Path

from saferl_core.common.errors import MayBeMoving, SaferlError
from saferl_core.common.secrets import without_passwords
from saferl_core.common.task import Task
from saferl_core.envs.machine.account import Account
from saferl_core.envs.machine.pages import count_pages
from saferl_core.evaluation.rendering import render


def write_stop_report(
    path: Path, stage: str, task: Task, error: Exception, account: Account
) -> None:
    cause = str(error) if isinstance(error, SaferlError) else f"{type(error).__name__}: {error}"
    render(
        "stopped.html.jinja",
        path,
        stage=stage,
        may_be_moving=isinstance(error, MayBeMoving),
        task=task,
        cause=without_passwords(cause),
        books=count_pages(account.books.pages()),
        outstanding=account.books.outstanding(),
        steps=list(account.last_steps),
        twin=getattr(error, "findings", None),
    )
