"""The five stages, and running them with neither git nor DVC."""

import gc
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE
from saferl_core.common.tally import Tally
from saferl_core.common.user_code import forget_user_code
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import SHIPPED, Params
from saferl_core.config.reading import DEFAULTS, dotted, parse, with_values
from saferl_core.config.resolve import resolve
from saferl_core.jobs import evaluate, offline_iql, pretrain, sample_offline, train_online
from saferl_core.jobs.definition import Definition
from saferl_core.jobs.running import announce, on_this_device, run_stage
from saferl_core.jobs.stage import Stage
from saferl_core.runtime.locks import sole_writer

PIPELINE = tuple(
    module.STAGE for module in (sample_offline, pretrain, train_online, offline_iql, evaluate)
)


def run(params: Mapping[str, Any], folder: str | Path) -> dict[str, Any]:
    """Run the stages whose params, code or inputs have changed, and return the metrics.

    `params` are nested changes to the shipped params.yaml. Outputs go under `folder`/data.
    """
    written = parse(with_values({}, SHIPPED | dotted(params)))
    forget_user_code()
    task, workspace = (
        sample_offline.describe_task(written, probe := Tally(), None),
        Workspace.at(Path(folder)),
    )
    resolved = on_this_device(resolve(written, task))
    announce(written, resolved, task)
    _require_ours(workspace)
    for stage in PIPELINE:
        definition = _definition(stage, resolved, workspace)
        with sole_writer(workspace, stage.name):
            finished = workspace.has_finished(stage.name)
            if finished and workspace.record(stage.name).key == definition.key(resolved):
                print(f"{stage.name}: finished already.")
                continue
            if (workspace.data / stage.name).exists():
                shutil.rmtree(workspace.data / stage.name)
            run_stage(
                stage, definition, resolved, task, workspace, Tally() if stage.upstream else probe
            )
    gc.collect()  # a job and its actors hold each other, so a loop of runs would pile up replays
    return dict(json.loads((workspace.data / "evaluate/metrics.json").read_bytes()))


def _require_ours(workspace: Workspace) -> None:
    """A stage's outputs are deleted before it runs."""
    for stage in PIPELINE if not workspace.state.exists() else ():
        if (out := workspace.data / stage.name).exists() and not workspace.has_finished(stage.name):
            raise SaferlError(f"{out} exists, and saferl did not make it. Choose another folder.")


def _definition(stage: Stage, params: Params, workspace: Workspace) -> Definition:
    values = params.flat()
    # The defaults name places in a project, and there may be none here.
    named = [
        key for key in stage.files if values[key] != DEFAULTS[key] or Path(values[key]).is_dir()
    ]
    inputs = [workspace.data / name for name in stage.upstream]
    deps = (*inputs, *(Path(values[key]) for key in named), PACKAGE)
    return Definition(stage.name, deps, stage.reads)
