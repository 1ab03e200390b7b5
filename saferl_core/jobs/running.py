"""Everything that happens around a stage's own work."""

import shutil
from pathlib import Path

from saferl_core.common.errors import SaferlError, exit_on_error
from saferl_core.common.records import STAGES, Record
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.reading import parse, read_yaml
from saferl_core.config.resolve import resolve
from saferl_core.jobs.definition import Definition
from saferl_core.jobs.stage import Context, Skipped, Stage
from saferl_core.nn.hardware import require_device
from saferl_core.runtime.locks import resume_folder, sole_writer
from saferl_core.runtime.process import prepared
from saferl_core.runtime.runner import Stopped
from saferl_core.tracking.live import LiveRun, experiment_name
from saferl_core.tracking.results import publish_or_keep


def run_under_dvc(stage: Stage) -> None:
    """In the project here, as its own dvc.yaml declares the stage. That may be an older one."""
    with exit_on_error():
        workspace, written = Workspace.here(), parse(read_yaml(Path("params.yaml")))
        require_device(written.device)
        task = stage.describe(written) if stage.describe else _recorded(stage, written, workspace)
        definition = Definition.load(stage.name, written)
        with sole_writer(workspace, stage.name):
            run_stage(stage, definition, resolve(written, task), task, workspace)


def _recorded(stage: Stage, params: Params, workspace: Workspace) -> Task:
    task = workspace.record(upstream := stage.upstream[-1]).task
    if task.id != params.env.id:
        raise SaferlError(
            f"{upstream}'s data belongs to {task.id}, but env.id is {params.env.id}. Run dvc repro."
        )
    return task


def run_stage(
    stage: Stage, definition: Definition, params: Params, task: Task, workspace: Workspace
) -> None:
    key, view = definition.key(params), definition.view(params)
    with resume_folder(workspace, stage.name, key) as resume, prepared(params.seed):
        live = LiveRun(workspace, stage.name, key, view.flat(), enabled=params.runtime.tracking)
        context = Context(stage.name, task, view, params.runtime, workspace, live, resume)
        try:
            summary = stage.run(context)
        except BaseException as error:
            live.abort(killed=isinstance(error, Stopped | KeyboardInterrupt))
            raise
        record = Record(stage=stage.name, key=key, task=task, params=view.flat())
        if isinstance(summary, Skipped):
            print(f"{stage.name}: nothing to do, as {summary.reason}.")
            record = record.model_copy(update={"skipped": True})
        else:
            record = record.model_copy(update={"summary": summary, "curve": context.curve})
        record.write(workspace.data)
        live.finish(sorted(context.out.glob("*.safetensors")))
        if resume.exists():
            shutil.rmtree(resume)
    if stage.name == STAGES[-1] and params.runtime.tracking:
        publish_or_keep(workspace, experiment_name())
