"""Running the five stages with neither git nor DVC."""

import gc
import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE, write_json
from saferl_core.common.tally import Tally
from saferl_core.common.user_code import forget_user_code
from saferl_core.common.watchlist import watching
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.reading import DEFAULTS, dotted, parse, with_values
from saferl_core.config.resolve import resolve
from saferl_core.envs.machine.books import Books
from saferl_core.jobs.definition import Definition
from saferl_core.jobs.running import StageRun, announce, describe_task, on_this_device
from saferl_core.jobs.stages import PIPELINE, Stage
from saferl_core.runtime.locks import sole_writer


def run(params: Mapping[str, Any], folder: str | Path) -> dict[str, Any]:
    """Run the stages whose params, code or inputs have changed, and return the metrics.

    `params` are nested changes to the shipped params.yaml. Outputs go under `folder`/data.
    """
    written, workspace = parse(with_values({}, dotted(params))), Workspace.at(Path(folder))
    _require_ours(workspace)
    forget_user_code()
    with ExitStack() as held:
        for stage in PIPELINE:
            held.enter_context(sole_writer(workspace, stage.name))
        held.enter_context(watching(workspace.state, written.env.id))
        task = describe_task(written, probe := Tally(), None, workspace)
        resolved = on_this_device(resolve(written, task))
        if task.real:
            held.enter_context(Books(workspace, resolved.env, task).locked())
        announce(written, resolved, task)
        for_exports = resolved.env.model_dump(
            include={"id", "real", "machine", "period", "safe_action"}
        )
        write_json(
            workspace.last_call, {"env": for_exports, "runtime": resolved.runtime.model_dump()}
        )
        for stage in PIPELINE:
            work = StageRun(
                _definition(stage, resolved, workspace), resolved, task, workspace, written
            )
            if workspace.has_finished(stage.name) and workspace.record(stage.name).key == work.key:
                print(f"{stage.name}: finished already.")
            else:
                work.finish(Tally() if stage.upstream else probe)
    gc.collect()  # a job and its actors hold each other, so a loop of runs would pile up replays
    return dict(json.loads((workspace.data / "evaluate/metrics.json").read_bytes()))


def _require_ours(workspace: Workspace) -> None:
    """A stage replaces all that lies in its folder."""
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
    deps = *inputs, *(Path(values[key]) for key in named), PACKAGE
    return Definition(stage, deps, workspace.state)
