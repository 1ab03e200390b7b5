"""Running the five stages with neither git nor DVC."""

import gc
import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import write_json
from saferl_core.common.user_code import forget_user_code
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import dotted, parse, with_values
from saferl_core.hardware.step_log import StepLog
from saferl_core.jobs.plan import Plan
from saferl_core.jobs.running import StageRun
from saferl_core.jobs.stages import PIPELINE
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
        plan = Plan(written, workspace)
        env, runtime = plan.params.env, plan.params.runtime
        if plan.task.real:
            held.enter_context(StepLog(workspace, env, plan.task).locked())
        for_exports = env.model_dump(include={"id", "real", "machine", "period", "safe_action"})
        write_json(workspace.last_call, {"env": for_exports, "runtime": runtime.model_dump()})
        for stage in PIPELINE:
            StageRun(plan, stage).bring_up_to_date()
    gc.collect()  # a job and its actors hold each other, so a loop of runs would pile up replays
    return dict(json.loads((workspace.data / "evaluate/metrics.json").read_bytes()))


def _require_ours(workspace: Workspace) -> None:
    """A stage replaces all that lies in its folder."""
    if workspace.state.exists():
        return
    for stage in PIPELINE:
        if (out := workspace.data / stage.name).exists() and not workspace.has_finished(stage.name):
            raise SaferlError(f"{out} exists, and saferl did not make it. Choose another folder.")
