"""Whether a trained agent is still what params.yaml and the earlier stages describe."""

from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.records import STAGES
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import parse, read_yaml
from saferl_core.config.resolve import resolve

_MACHINE_KEYS = ("device",)  # an agent that was trained elsewhere is not stale


def require_fresh(workspace: Workspace, last: str) -> None:
    """Of the stages up to `last`. New code alone makes no agent stale."""
    cure = f"Run dvc repro, or export it as it is: --agent data/{last}/agent.safetensors"
    wanted, stages = None, STAGES[: STAGES.index(last) + 1]
    for stage in stages:
        if not workspace.has_finished(stage):
            raise SaferlError(f"{stage} has not finished, so any agent is from before. {cure}")
    if Path("params.yaml").exists():
        written, task = parse(read_yaml(Path("params.yaml"))), workspace.record(last).task
        wanted = resolve(written, task).flat()
    for record in map(workspace.record, stages):
        for stage, key in record.inputs.items():
            if workspace.record(stage).key != key:
                raise SaferlError(f"{stage} has run again since {record.stage} did. {cure}")
        for name, value in record.params.items() if wanted else ():
            if wanted and name not in _MACHINE_KEYS and wanted[name] != value:
                raise SaferlError(
                    f"{record.stage} ran with {name} {value}, but it is now {wanted[name]}. {cure}"
                )
