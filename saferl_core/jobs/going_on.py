"""Raising `online.steps` on a machine goes on from the real steps that were taken."""

from saferl_core.common.records import Record
from saferl_core.common.secrets import masked_params
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params

_STAGE = "train_online"
_FOLLOW_THE_BUDGET = ("online.steps", "online.buffer", "online.warmup", "online.grace_steps")
_SECTIONS = (
    "seed",
    "method",
    "env",
    "critic",
    "recovery",
    "shield",
    "penalty",
    "online",
    "apg",
    "sac",
)


def shorter_run(workspace: Workspace, params: Params) -> Record | None:
    """The record of the training in this workspace, if it differs only by having fewer steps."""
    if not (params.env.real and workspace.has_finished(_STAGE)):
        return None
    record, values = workspace.record(_STAGE), masked_params(params.flat())
    keys = {key for key in record.params if key.partition(".")[0] in _SECTIONS}
    is_alike = all(record.params[key] == values.get(key) for key in keys - {*_FOLLOW_THE_BUDGET})
    has_the_same_start = all(workspace.record(it).key == key for it, key in record.inputs.items())
    is_shorter = 0 < record.summary.get("steps", 0) < params.online.steps
    is_shorter &= record.params["online.buffer"] >= record.summary.get("steps", 0)  # all are kept
    has_a_twin = "twin" in record.summary
    return record if is_alike and has_the_same_start and is_shorter and has_a_twin else None
