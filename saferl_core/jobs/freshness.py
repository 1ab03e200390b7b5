"""Whether a trained agent is still what params.yaml, the user's files and earlier stages say."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import FORMAT_VERSION, files_under
from saferl_core.common.hashing import content_hash
from saferl_core.common.records import STAGES, Record
from saferl_core.common.secrets import masked, masked_params
from saferl_core.common.settings import AUTO, NO_FILE
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import parse, read_yaml
from saferl_core.config.resolve import resolve
from saferl_core.envs.settings import INERT_KEYS
from saferl_core.runtime.store import UsersFiles

_NEVER_STALE = ("device", *INERT_KEYS)  # an agent that was trained elsewhere is the same agent
_DATA_KEYS = ("sample.files", "iql.files")


def require_fresh(workspace: Workspace, last: str) -> None:
    """Of the stages up to `last`. A new saferl alone makes no agent stale."""
    cure = f"Run dvc repro, or export it as it is: --agent data/{last}/agent.safetensors"
    for cause in _changes(workspace, STAGES[: STAGES.index(last) + 1]):
        raise SaferlError(f"{cause}. {cure}")


def _changed_file(workspace: Workspace, record: Record) -> Path | None:
    """One of the user's that the stage read."""
    files = UsersFiles(workspace)
    for name in sorted(record.files.keys() - files.outputs()):
        path = files.path_of(name)
        if path.is_file() and content_hash(path, record.version) != record.files[name]:
            return path
    return None


def _changes(workspace: Workspace, stages: tuple[str, ...]) -> Iterator[str]:
    for stage in stages:
        if not workspace.has_finished(stage):
            yield f"{stage} has not finished, so any agent is from before"
    records = [workspace.record(stage) for stage in stages]
    for record in records:
        for stage, key in record.inputs.items():
            if workspace.record(stage).key != key:
                yield f"{stage} has run again since {record.stage} did"
        if file := _changed_file(workspace, record):
            yield f"{file} has changed since {record.stage} ran"
    if Path("params.yaml").exists():
        yield from _changes_in_the_project(workspace, records)


def _changes_in_the_project(workspace: Workspace, records: list[Record]) -> Iterator[str]:
    written, trained = parse(read_yaml(Path("params.yaml"))), workspace.record("train_online")
    task = trained.task.model_copy(update={"real": trained.params.get("env.real", False)})
    wanted, given = resolve(written, task).flat(), written.flat()
    wanted |= {f"plugin.kwargs.{name}": it for name, it in wanted["plugin.kwargs"].items()}
    wanted = masked_params(wanted)
    for record in records:
        for name, value in masked_params(record.params).items():
            # An earlier release may have resolved `auto` otherwise.
            is_ours = record.version == FORMAT_VERSION or given.get(name, AUTO) != AUTO
            # Earlier formats mask every text.
            now = [wanted.get(name), given.get(name, wanted.get(name))]
            is_kept = value in now or masked(value) in masked(now)
            if is_ours and name not in _NEVER_STALE and not is_kept:
                yield f"{record.stage} ran with {name} {value}, but it is now {wanted.get(name)}"
        yield from _new_files(record, given)
    if workspace.has_finished("evaluate"):
        evaluated = workspace.record("evaluate").params["evaluate.checkpoint"]
        if evaluated != (chosen := wanted["evaluate.checkpoint"]):
            yield f"evaluate ran with evaluate.checkpoint {evaluated}, but it is now {chosen}"


def _new_files(record: Record, given: dict[str, Any]) -> Iterator[str]:
    for key in _DATA_KEYS if record.files else ():
        if record.params.get(key, NO_FILE) == NO_FILE:
            continue
        for file in files_under(Path(given[key])):
            if record.files.keys().isdisjoint([os.path.relpath(file), str(file.absolute())]):
                yield f"{file} is new since {record.stage} ran"
