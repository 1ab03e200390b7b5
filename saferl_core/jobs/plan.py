"""What a run's params come to: its task, its resolved params, and each stage's inputs.

The description of the task and the hashes of the resolved params are kept in the store. So a run
with nothing to do opens no simulator and no machine, and never waits for torch.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from saferl_core.common.files import PACKAGE, files_under
from saferl_core.common.hashing import digest, tree_hash
from saferl_core.common.imports import versions_of
from saferl_core.common.records import STAGES, Record
from saferl_core.common.secrets import masked
from saferl_core.common.settings import NO_FILE
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import LOGS_ID, Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.profiles import CLASSES
from saferl_core.config.resolve import resolve
from saferl_core.envs.backends import backend_of
from saferl_core.jobs.inputs import (
    NUMERICS,
    Ingredients,
    UsersCode,
    data_files_of,
    file_ingredients,
    key_of,
    our_code_hash,
    users_code_of,
    values_of,
)
from saferl_core.jobs.stages import PIPELINE, Stage
from saferl_core.runtime.device import device_of
from saferl_core.runtime.store import MACHINE_PREFIX, Entry, Hashes, ResultStore

_UNFINISHED = (".new", ".gitignore")  # in a stage's folder, and none of its outputs


def outputs_hash(folder: Path, stage: str) -> str:
    """Of a stage's outputs. A later attempt that stopped may have left its report among them."""
    stop_report = () if stage == STAGES[-1] else ("report.html",)
    return tree_hash(folder, (*_UNFINISHED, "record.json", *stop_report))[:20]


@dataclass(frozen=True)
class StageInputs:
    stage: Stage
    ingredients: Ingredients
    files: Hashes  # the user's, as far as they are known before the work
    keyed: set[str]  # those of them that are among the ingredients
    named: set[Path]  # and those that are found by their names alone
    made_by: dict[str, str]
    on_a_machine: bool
    store: ResultStore

    @property
    def key(self) -> str:
        return key_of(self.ingredients)

    @property
    def machine_ingredients(self) -> Ingredients:
        """Those that its steps on a machine depend on."""
        spared = (*self.stage.spares_the_machine, *self.stage.chooses_blocks)
        return {name: value for name, value in self.ingredients.items() if name not in spared}

    @property
    def store_key(self) -> str:
        """Of its whole result. A machine's outlasts any change that would not alter its steps."""
        if self.on_a_machine and not self.stage.chooses_blocks:
            return MACHINE_PREFIX + key_of(self.machine_ingredients)
        return self.key

    def stored(self) -> Entry | None:
        return self.store.find(self.store_key, self.named)

    def are_those_of(self, folder: Path) -> bool:
        """Whether the result in this folder is still good."""
        if not (folder / "record.json").exists():
            return False
        record = Record.read(folder)
        if record.key != self.key or self.store.files.changed(record.files, self.named):
            return False
        return record.outputs == outputs_hash(folder, record.stage)


class Plan:
    def __init__(self, written: Params, workspace: Workspace) -> None:
        self.written, self.workspace, self.store = written, workspace, ResultStore(workspace)
        self._our_code = tree_hash(PACKAGE)
        described, self._task_files = self._describe()
        self.task, self._probe = Task.model_validate(described["task"]), described["probe"]
        self._values, self._class_files = self._hash_resolved_values()

    @cached_property
    def params(self) -> Params:
        params = resolve(self.written, self.task)
        return params.model_copy(update={"device": device_of(params.device)})

    def probe_steps(self) -> StepCounter:
        """What describing the task has cost."""
        counter = StepCounter()
        counter.add(*self._probe)
        return counter

    def inputs(self, stage: Stage, upstream: Mapping[str, Path]) -> StageInputs:
        """`upstream` are the folders with the earlier stages' outputs."""
        code, is_real = users_code_of(stage, self.written), self.task.real
        files = self.store.files.hashes([*code.files(is_real), *data_files_of(stage, self.written)])
        ingredients = self._values[stage.name] | self._ingredients(files) | code.versions()
        for name in stage.upstream:
            ingredients[name] = _identity(upstream[name])
        keyed, named = set(files), code.named_files(is_real)
        files |= self.store.files.hashes(named)
        # A module is imported once in a process, so the stage may not open its files again.
        if "env" in stage.reads:
            files = self._task_files | files
        if any(":" in self.written.flat()[slot] for slot in stage.slots):
            files = self._class_files | files
        on_a_machine = is_real and stage.drives and backend_of(self.task).runs
        return StageInputs(
            stage, ingredients, files, keyed, named, self.made_by(stage), on_a_machine, self.store
        )

    def made_by(self, stage: Stage) -> dict[str, str]:
        """Runs with the same params are seeds of one experiment only if these agree too."""
        code, is_real = users_code_of(stage, self.written), self.task.real
        files = self.store.files.hashes([*code.files(is_real), *data_files_of(stage, self.written)])
        of_the_task = self.store.files.hashes(UsersCode.of(self.written, True).files(is_real))
        found = {
            "code": self._values[stage.name]["saferl"],
            "task": sorted(of_the_task.values()),
            "files": sorted(files.values()),
            "libraries": code.versions() | versions_of(NUMERICS),
        }
        return {name: digest(content)[:8] for name, content in found.items()}

    def class_check_key(self) -> str:
        """Of the dry run of the user's classes."""
        code = UsersCode.of(self.written, False, CLASSES)
        learning = [self._values[stage.name] for stage in PIPELINE if stage.slots]
        return digest(["dry run", learning, self._code_ingredients(code), self._class_files])

    def _describe(self) -> tuple[dict[str, Any], Hashes]:
        env, logs = self.written.env, self.written.sample.files
        code = UsersCode.of(self.written, True, ["env.reward"])
        named = code.named_files()
        if env.id == LOGS_ID and logs != NO_FILE:
            named |= set(files_under(Path(logs)))

        def describe_now() -> dict[str, Any]:
            from saferl_core.rollout.factory import describe  # with every simulator

            task = describe(env, probe := StepCounter(), logs, self.workspace)
            return {"task": task.findings(), "probe": [probe.steps, probe.violations]}

        settings = masked(env.flat() | {"logs": logs if env.id == LOGS_ID else None})
        key = digest(["task", settings, self._code_ingredients(code)])
        return self.store.value(key, describe_now, named)

    def _hash_resolved_values(self) -> tuple[dict[str, Ingredients], Hashes]:
        def hash_now() -> dict[str, Ingredients]:
            hashes = {}
            for stage in PIPELINE:
                values = {key: digest(it) for key, it in values_of(stage, self.params).items()}
                hashes[stage.name] = values | {"stage": stage.name, "saferl": our_code_hash(stage)}
            if self.task.length_is_a_guess:  # stating it changes the verdict alone
                hashes[STAGES[-1]]["no time limit"] = ""
            return hashes

        code = UsersCode.of(self.written, False, CLASSES)
        saved_shield = self.store.files.hashes([Path(self.written.pretrain.warm_start)])
        inputs = [masked(self.written.flat()), self.task.findings(), saved_shield]
        return self.store.value(digest(["params", inputs, self._code_ingredients(code)]), hash_now)

    def _code_ingredients(self, code: UsersCode) -> Ingredients:
        files = self._ingredients(self.store.files.hashes(code.files()))
        return files | code.versions() | {"saferl": self._our_code}

    def _ingredients(self, files: Hashes) -> Ingredients:
        """A name in the user's code means another file in another working directory."""
        folder = {"the working directory": os.path.relpath(Path.cwd(), self.workspace.root)}
        return file_ingredients(files, self.workspace.root) | folder


def _identity(folder: Path) -> str:
    """Of an earlier stage's result. The same inputs give other steps on a machine."""
    record = Record.read(folder)
    return digest([record.key, record.files, outputs_hash(folder, record.stage)])
