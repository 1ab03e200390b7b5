"""Everything that happens around a stage's own work."""

import shutil
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, exit_on_error, warn
from saferl_core.common.files import remove_partial_files
from saferl_core.common.records import STAGES, Record
from saferl_core.common.settings import AUTO
from saferl_core.common.tally import Tally
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.reading import parse, read_yaml
from saferl_core.config.resolve import Resolution, resolve
from saferl_core.envs.backends import backend_of
from saferl_core.jobs.definition import Definition, require_current_pipeline
from saferl_core.jobs.machine import open_ledger
from saferl_core.jobs.stage import Context, Skipped, Stage, hardware_of
from saferl_core.nn.hardware import require_device
from saferl_core.runtime.kept import Kept
from saferl_core.runtime.locks import resume_folder, sole_writer
from saferl_core.runtime.process import prepared
from saferl_core.runtime.runner import Stopped
from saferl_core.tracking.live import LiveRun, experiment_name
from saferl_core.tracking.results import publish_or_keep


def run_under_dvc(stage: Stage) -> None:
    """In the project here, as its own dvc.yaml declares the stage. That may be an older one."""
    with exit_on_error():
        workspace, written = Workspace.here(), parse(read_yaml(Path("params.yaml")))
        known = workspace.record(stage.upstream[-1]).task if stage.upstream else None
        if stage.describe:
            task = stage.describe(written, probe := Tally(), known)
        elif known is None or known.id != written.env.id:
            raise SaferlError(
                f"The data belongs to another task than {written.env.id}. Run dvc repro."
            )
        else:
            task, probe = known, Tally()
        params = on_this_device(resolve(written, task))
        definition = Definition.load(stage.name, written)
        require_current_pipeline(params)
        if not stage.upstream:
            announce(written, params, task)
        with sole_writer(workspace, stage.name):
            run_stage(stage, definition, params, task, workspace, probe)


def on_this_device(params: Params) -> Params:
    return params.model_copy(update={"device": hardware_of(params).device.type})


def announce(written: Params, params: Params, task: Task) -> None:
    require_device(params.device)
    if written.device == AUTO and params.device != "cpu":
        warn(f"device auto is {params.device}, which is untested. Set it to cpu if in doubt.")
    if written.method == AUTO:
        why = Resolution(written.flat(), task).why_this_method
        print(f"method auto is {params.method}, as {why}.")


def run_stage(
    stage: Stage,
    definition: Definition,
    params: Params,
    task: Task,
    workspace: Workspace,
    tally: Tally,
) -> None:
    """`tally` holds what describing the task has cost."""
    made_by = definition.made_by(params)
    key, view = definition.key(params), definition.view(params)
    if "device" in definition.reads:
        require_device(params.device)
    # DVC reruns a stage for any key that it follows, though most leave its result as it was.
    kept = Kept(workspace, stage.name, key) if stage.follows else None
    if kept and kept.restore():
        print(f"{stage.name}: the data from before still serves.")
        return
    if params.env.real and stage.drives and backend_of(task).runs:
        tally = open_ledger(stage, key, params, task, workspace)
    with resume_folder(workspace, stage.name, key) as resume, prepared(params.seed), tally:
        remove_partial_files(workspace.data / stage.name, resume)
        live = LiveRun(workspace, stage.name, key, view.flat(), enabled=params.runtime.tracking)
        context = Context(stage.name, task, view, params.runtime, workspace, live, resume, tally)
        try:
            summary = stage.run(context)
        except BaseException as error:
            live.abort(killed=isinstance(error, Stopped | KeyboardInterrupt))
            raise
        content: dict[str, Any] = {"summary": summary, "curve": context.curve}
        if isinstance(summary, Skipped):
            print(f"{stage.name}: nothing to do, as {summary.reason}.")
            content = {"skipped": True}
        record = Record(
            stage=stage.name,
            key=key,
            task=task,
            params=definition.recorded(params),
            spent=tally.figures(task.has_cost),
            inputs={name: workspace.record(name).key for name in stage.upstream},
            made_by=made_by,
            **content,
        )
        record.write(workspace.data)
        live.finish(sorted(context.out.glob("*.safetensors")))
        if resume.exists():
            shutil.rmtree(resume)
    if kept and not record.skipped:
        kept.keep()
    if stage.name == STAGES[-1] and params.runtime.tracking:
        publish_or_keep(workspace, experiment_name())
