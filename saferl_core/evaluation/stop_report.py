"""The report of a run on a machine that stopped before its end."""

from pathlib import Path

from saferl_core.common.errors import MayBeMoving, SaferlError
from saferl_core.common.secrets import without_passwords
from saferl_core.common.task import Task
from saferl_core.evaluation.rendering import render
from saferl_core.hardware.log_file import count_files
from saferl_core.hardware.stage_log import StageLog


def write_stop_report(
    path: Path, stage: str, task: Task, error: Exception, stage_log: StageLog
) -> None:
    cause = str(error) if isinstance(error, SaferlError) else f"{type(error).__name__}: {error}"
    render(
        "stopped.html.jinja",
        path,
        stage=stage,
        may_be_moving=isinstance(error, MayBeMoving),
        task=task,
        cause=without_passwords(cause),
        step_log=count_files(stage_log.step_log.files()),
        outstanding=stage_log.step_log.outstanding(),
        steps=list(stage_log.last_steps),
        twin=getattr(error, "findings", None),
    )
