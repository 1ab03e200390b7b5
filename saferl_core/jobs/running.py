"""Everything that happens around a stage's own work."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, Stopped, exit_on_error
from saferl_core.common.files import remove_partial_files
from saferl_core.common.lineage import is_forced
from saferl_core.common.records import STAGES, Record, read_record
from saferl_core.common.settings import AUTO
from saferl_core.common.tally import Tally
from saferl_core.common.task import Task
from saferl_core.common.user_code import loaded_object
from saferl_core.common.watchlist import watching
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.profiles import CLASSES
from saferl_core.config.reading import DEFAULTS, parse, read_yaml
from saferl_core.config.resolve import Resolution, resolve
from saferl_core.envs.backends import backend_of
from saferl_core.envs.machine.account import Account
from saferl_core.envs.machine.books import Books
from saferl_core.evaluation.stop_report import write_stop_report
from saferl_core.jobs.cautions import cautions
from saferl_core.jobs.definition import Definition, key_of
from saferl_core.jobs.driving import open_account, require_consent
from saferl_core.jobs.freshness import changed_file
from saferl_core.jobs.stages import Stage
from saferl_core.jobs.watching import (
    require_watchable_code,
    require_watchable_inputs,
    watch_software,
)
from saferl_core.runtime.device import device_of, require_device
from saferl_core.runtime.kept import Kept
from saferl_core.runtime.locks import resume_folder, sole_writer
from saferl_core.tracking.live import LiveRun, experiment_name
from saferl_core.tracking.results import publish_or_keep

_KEPT_FOR_A_MACHINE = 20  # its outputs are small, and dear


def run_under_dvc(stage: Stage) -> None:
    """In the project here."""
    with (
        exit_on_error(),
        sole_writer(workspace := Workspace.here(), stage.name),
        ExitStack() as held,
    ):
        written, probe = parse(read_yaml(Path("params.yaml"))), Tally()
        held.enter_context(watching(workspace.state, written.env.id))
        require_watchable_inputs(written)
        known = workspace.record(stage.upstream[-1]).task if stage.upstream else None
        if stage.drives:
            task = describe_task(written, probe, known, workspace)
        elif known is None or known.id != written.env.id:
            raise SaferlError(
                f"The data belongs to another task than {written.env.id}. Run dvc repro."
            )
        else:
            task = known
        params = on_this_device(resolve(written, task))
        if not stage.upstream:
            require_watchable_code(params)
            announce(written, params, task)
        watch_software(params)
        for name in stage.upstream:
            if file := changed_file(workspace, workspace.record(name), outside=True):
                raise SaferlError(f"{file} has changed since {name} ran. Run: dvc repro -f")
        definition = Definition.load(stage, written)
        StageRun(definition, params, task, workspace, written, is_forced()).finish(probe)


def describe_task(params: Params, tally: Tally, known: Task | None, workspace: Workspace) -> Task:
    """`known` is the task as the first stage recorded it."""
    from saferl_core.envs.factory import describe, require_reference  # with every simulator

    if known:
        return describe(params.env, tally, known, workspace=workspace)
    task, evaluate = (
        describe(params.env, tally, None, params.sample.files, workspace),
        params.evaluate,
    )
    if backend_of(task).reference and evaluate.reference_episodes and evaluate.episodes:
        require_reference()  # now, and not in the last stage after ten minutes
    return task


def on_this_device(params: Params) -> Params:
    return params.model_copy(update={"device": device_of(params.device)})


def announce(written: Params, params: Params, task: Task) -> None:
    require_device(params.device)
    if written.method == AUTO:
        why = Resolution(written.flat(), task).why_this_method
        print(f"method auto is {params.method}, as {why}.")
        for caution in cautions(params, task):
            print(caution, flush=True)
    if any(":" in params.flat()[slot] for slot in CLASSES):
        # By name, as it changes no result: an import would tie each stage's cache to the learners.
        loaded_object("saferl_core.training.dry_run:try_the_users_classes")(params, task)


def _chosen_keys(written: Params) -> list[str]:
    keys = [key for key, value in written.flat().items() if value != DEFAULTS[key]]
    return keys + [f"plugin.kwargs.{name}" for name in written.plugin.kwargs]


@dataclass
class StageRun:
    definition: Definition
    params: Params
    task: Task
    workspace: Workspace
    written: Params  # as against resolved
    forced: bool = False  # so nothing that was kept is reused

    def __post_init__(self) -> None:
        self.stage = self.definition.stage
        self._ingredients = self.definition.ingredients(self.params)
        if self.stage.name == STAGES[-1] and self.task.length_is_a_guess:
            self._ingredients["no time limit"] = ""  # stating one changes the verdict alone
        self.key, stage = key_of(self._ingredients), self.stage
        self._on_a_machine = self.task.real and stage.drives and backend_of(self.task).runs
        spared = (*stage.spares_the_machine, *stage.chooses_pieces)
        self._of_steps = {k: v for k, v in self._ingredients.items() if k not in spared}
        whole = key_of(self._ingredients, stage.chooses_pieces)
        count = _KEPT_FOR_A_MACHINE if self._on_a_machine else stage.kept
        self._kept = Kept(self.workspace, stage.name, whole, count)
        self._kept_steps = Kept(
            self.workspace, f"{stage.name}-steps", key_of(self._of_steps), count
        )

    def finish(self, tally: Tally) -> None:
        """`tally` holds what describing the task has cost."""
        if "device" in self.stage.reads:
            require_device(self.params.device)
        if self._on_a_machine and self.stage.name != STAGES[-1]:
            self._require_consent()
        for kept in (self._kept, self._kept_steps) if self.forced else ():
            kept.forget()
        whole = self._kept_steps if self._on_a_machine else self._kept
        keeps = bool(self.stage.kept and not self.stage.chooses_pieces)
        with self._replacing_outputs() as out:
            if keeps and whole.restore(out):
                print(f"{self.stage.name}: the data from before still serves.")
                record = read_record(out.name, out.parent)
                self._record(record.model_dump(include={"summary", "curve", "spent"})).write(out)
            else:
                record = self._run(out, tally)
                if keeps and not record.skipped:
                    whole.keep(out)
        if self.stage.name == STAGES[-1] and self.params.runtime.tracking:
            publish_or_keep(self.workspace, experiment_name())

    def _require_consent(self) -> None:
        try:
            require_consent(self.workspace)
        except SaferlError:
            if not self.workspace.has_finished(self.stage.name):  # DVC has deleted its outputs
                self._kept_steps.restore_the_latest(self.workspace.data / self.stage.name)
            raise

    def _run(self, out: Path, tally: Tally) -> Record:
        stage, params, task, workspace = self.stage, self.params, self.task, self.workspace
        with ExitStack() as held:
            if self._on_a_machine:
                held.enter_context(Books(workspace, params.env, task).locked())
                tally = open_account(stage, self._of_steps, params, task, workspace)
            resume = held.enter_context(resume_folder(workspace, stage.name, self.key))
            if self.forced and resume.exists():
                shutil.rmtree(resume)
            remove_partial_files(resume)
            values = self.definition.values(params)
            live = LiveRun(workspace, stage.name, self.key, values, enabled=params.runtime.tracking)
            record = self._record({})  # now, as the user may edit a file while the stage runs
            try:
                content = self._work(live, resume, out, tally)
            except BaseException as error:
                self._explain(error, tally)
                live.abort(killed=isinstance(error, Stopped | KeyboardInterrupt))
                raise
            if stage.name == STAGES[-1]:  # for the labels of a table
                content["summary"]["chosen"] = _chosen_keys(self.written)
            record = record.model_copy(update=content | {"spent": tally.figures(task.has_cost)})
            record.write(out)
            if isinstance(tally, Account):
                tally.settle()
            live.finish(sorted(out.glob("*.safetensors")))
            if resume.exists():
                shutil.rmtree(resume)
        return record

    def _work(self, live: LiveRun, resume: Path, out: Path, tally: Tally) -> dict[str, Any]:
        stage, params, view = self.stage, self.params, self.definition.view(self.params)
        if (reason := stage.idle(view, self.task)) is None:
            # Only now, as torch takes seconds to load.
            from saferl_core.jobs.context import Context, Skipped
            from saferl_core.runtime.process import prepared

            places = resume, out, tally, self._kept, self._kept_steps
            context = Context(
                stage.name, self.task, view, params.runtime, self.workspace, live, *places
            )
            run = loaded_object(f"{stage.module}:run")
            with prepared(params.seed, cuda=params.device == "cuda"):
                summary = run(context)
            if not isinstance(summary, Skipped):
                return {"summary": summary, "curve": context.curve}
            reason = summary.reason
        print(f"{stage.name}: nothing to do, as {reason}.")
        return {"skipped": True}

    def _explain(self, error: BaseException, tally: Tally) -> None:
        if isinstance(tally, Account) and isinstance(error, Exception):
            path = self.workspace.data / self.stage.name / "report.html"
            if tally.last_steps or not path.exists():  # a refusal must not hide the stop's cause
                write_stop_report(path, self.stage.name, self.task, error, tally)
            print(f"{self.stage.name} did not finish. Its report is {path}", flush=True)

    def _record(self, content: dict[str, Any]) -> Record:
        definition, root = self.definition, self.workspace.data.resolve().parent
        files = definition.users_files(self.params)
        return Record(
            stage=self.stage.name,
            key=self.key,
            task=self.task,
            params=definition.recorded(self.params),
            inputs={name: self.workspace.record(name).key for name in self.stage.upstream},
            made_by=definition.made_by(self.params, self._ingredients),
            files={os.path.relpath(path, root): found[:16] for path, found in files.items()},
            **content,
        )

    @contextmanager
    def _replacing_outputs(self) -> Iterator[Path]:
        """The old outputs go only once the new ones exist. They may be this run's own input."""
        place = self.workspace.data / self.stage.name
        if (out := place / ".new" / self.stage.name).exists():
            shutil.rmtree(out)
        out.mkdir(parents=True)
        try:
            yield out
            (place / "record.json").unlink(missing_ok=True)  # until the last move, it is unfinished
            for old in place.iterdir():
                if old.name not in (".new", ".gitignore"):
                    shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
            for new in sorted(out.iterdir(), key=lambda path: path.name == "record.json"):
                new.rename(place / new.name)
        finally:
            shutil.rmtree(out.parent)
