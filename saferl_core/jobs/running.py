"""Everything that happens around a stage's own work."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, Stopped, exit_on_error
from saferl_core.common.files import remove_partial_files
from saferl_core.common.hashing import content_hash
from saferl_core.common.lineage import is_forced
from saferl_core.common.opened_files import FileLog
from saferl_core.common.records import STAGES, Record
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.user_code import loaded_object
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import DEFAULTS, parse, read_yaml
from saferl_core.jobs.dvc_checks import require_current_pipeline, require_no_cycle
from saferl_core.jobs.inputs import key_of, recorded_values, values_of, view_of
from saferl_core.jobs.plan import Plan, outputs_hash
from saferl_core.jobs.preflight import check_before_any_work
from saferl_core.jobs.stages import PIPELINE, Stage
from saferl_core.runtime.blocks import BlockCache
from saferl_core.runtime.locks import resume_folder, sole_writer
from saferl_core.runtime.store import MACHINE_PREFIX, Hashes
from saferl_core.tracking.live import LiveRun, experiment_name
from saferl_core.tracking.results import publish_failure, publish_or_keep


def run_under_dvc(stage: Stage) -> None:
    """DVC starts every stage each time, as only the stage can tell whether its result is good."""
    with exit_on_error(), sole_writer(workspace := Workspace.here(), stage.name):
        written = parse(read_yaml(Path("params.yaml")))
        require_current_pipeline(stage)
        require_no_cycle(written)
        plan = Plan(written, workspace)
        if stage.upstream and workspace.record(stage.upstream[-1]).task.id != plan.task.id:
            raise SaferlError(
                f"The data belongs to another task than {written.env.id}. Run dvc repro."
            )
        StageRun(plan, stage, is_forced()).bring_up_to_date()


def chosen_keys(plan: Plan) -> list[str]:
    """Those that the user has set, for the labels of a table."""
    keys = [key for key, value in plan.written.flat().items() if value != DEFAULTS[key]]
    return keys + [f"plugin.kwargs.{name}" for name in plan.written.plugin.kwargs]


def report_failure(plan: Plan, workspace: Workspace, stage: str, name: str | None) -> None:
    """So that a table shows a seed that diverged, and does not just count one fewer."""
    records = [
        Record(
            stage=each.name,
            key="",
            task=plan.task,
            params=recorded_values(each, plan.params),
            made_by=plan.made_by(each),
            summary={"chosen": chosen_keys(plan)},
        )
        for each in PIPELINE
    ]
    publish_failure(workspace, records, stage, name)


class StageRun:
    def __init__(self, plan: Plan, stage: Stage, forced: bool = False) -> None:
        """If `forced`, nothing from before is reused."""
        self._plan, self._stage, self._forced = plan, stage, forced
        self._workspace, self._store = plan.workspace, plan.store
        self._folder = plan.workspace.data / stage.name
        upstream = {name: plan.workspace.data / name for name in stage.upstream}
        self._inputs = plan.inputs(stage, upstream)
        self._is_last = stage.name == STAGES[-1]

    def bring_up_to_date(self) -> None:
        stage, inputs = self._stage, self._inputs
        if not self._forced and inputs.are_those_of(self._folder):
            print(f"{stage.name}: finished already.")
            return
        check_before_any_work(self._plan, stage, inputs.on_a_machine)
        if self._forced:
            self._store.forget(inputs.store_key)
        # A verdict also weighs the episodes that other evaluations have played since.
        stored = None if self._is_last else inputs.stored()
        with self._replacing_outputs() as out:
            if stored:
                print(f"{stage.name}: the data from before still serves.")
                shutil.copytree(stored.content, out, dirs_exist_ok=True)
                findings = Record.read(out).model_dump(
                    include={"skipped", "summary", "curve", "spent"}
                )
                self._write_record(out, stored.files | inputs.files, findings)
            else:
                files = self._run(out)
                self._store.add_copy(inputs.store_key, out, self._beyond_the_key(files))
        if self._is_last:
            self._store.drop_unused()
            if self._plan.written.runtime.tracking:
                publish_or_keep(self._workspace, experiment_name())

    def _run(self, out: Path) -> Hashes:
        """Returns the user's files that it has read."""
        stage, plan, workspace = self._stage, self._plan, self._workspace
        counter = StepCounter() if stage.upstream else plan.probe_steps()
        with ExitStack() as held:
            if self._inputs.on_a_machine:
                # Only now, as a stage with nothing to do must start quickly.
                from saferl_core.jobs.driving import driving

                counter = held.enter_context(driving(stage, self._inputs.machine_ingredients, plan))
            resume = held.enter_context(resume_folder(workspace, stage.name, self._inputs.key))
            log = self._prepare_to_resume(resume)
            values, tracking = values_of(stage, plan.params), plan.params.runtime.tracking
            live = LiveRun(workspace, stage.name, self._inputs.key, values, enabled=tracking)
            try:
                with log.recording(), workspace.timing(self._inputs.key):
                    findings = self._work(live, resume, out, counter, log)
            except BaseException as error:
                self._store.files.add_outputs(log.written())
                was_stopped = isinstance(error, Stopped | KeyboardInterrupt)
                live.abort(killed=was_stopped)
                if tracking and not was_stopped:
                    report_failure(plan, workspace, stage.name, experiment_name())
                raise
            if self._is_last:
                findings["summary"]["chosen"] = chosen_keys(plan)
            files = self._files_read(log)
            self._write_record(
                out, files, findings | {"spent": counter.figures(plan.task.has_cost)}
            )
            live.finish(sorted(out.glob("*.safetensors")))
        shutil.rmtree(resume)
        return files

    def _prepare_to_resume(self, resume: Path) -> FileLog:
        """Checkpoints are dropped if a file has changed that the stopped attempt had read."""
        log = FileLog(resume / "opened-files.jsonl")
        is_stale = self._store.files.changed(self._store.files.read_in(log), self._inputs.named)
        if resume.exists() and (self._forced or is_stale):
            shutil.rmtree(resume)
        resume.mkdir(parents=True, exist_ok=True)
        remove_partial_files(resume)
        log.add(self._inputs.named)
        return log

    def _files_read(self, log: FileLog) -> Hashes:
        files = self._store.files
        read = files.read_in(log) | self._inputs.files
        if self._inputs.on_a_machine:
            # A file that changed as the machine ran is the machine's own, and must not restart it.
            files.add_outputs(
                file
                for file in self._inputs.named
                if content_hash(file) != read.get(files.name_of(file))
            )
        outputs = files.outputs()
        return {name: read[name] for name in sorted(read) if name not in outputs}

    def _beyond_the_key(self, files: Hashes) -> Hashes:
        """A machine's steps outlast an edit to a file that only its spared inputs read."""
        return {name: found for name, found in files.items() if name not in self._inputs.keyed}

    def _work(
        self, live: LiveRun, resume: Path, out: Path, counter: StepCounter, log: FileLog
    ) -> dict[str, Any]:
        stage, params, task = self._stage, self._plan.params, self._plan.task
        view = view_of(stage, params)
        if (reason := stage.idle(view, task)) is None:
            # Only now, as torch takes seconds to load.
            from saferl_core.jobs.context import Context, Skipped
            from saferl_core.runtime.process import prepared

            context = Context(
                name=stage.name,
                task=task,
                params=view,
                runtime=params.runtime,
                workspace=self._workspace,
                live=live,
                resume=resume,
                out=out,
                counter=counter,
                blocks=self._blocks(log),
            )
            run = loaded_object(f"{stage.module}:run")
            with prepared(params.seed, cuda=params.device == "cuda"):
                summary = run(context)
            if not isinstance(summary, Skipped):
                return {"summary": summary, "curve": context.curve}
            reason = summary.reason
        print(f"{stage.name}: nothing to do, as {reason}.")
        return {"skipped": True}

    def _blocks(self, log: FileLog) -> BlockCache:
        inputs = self._inputs
        return BlockCache(
            store=self._store,
            key=key_of(inputs.ingredients, self._stage.chooses_blocks),
            machine_key=MACHINE_PREFIX + key_of(inputs.machine_ingredients),
            log=log,
            named=inputs.named,
            forced=self._forced,
        )

    def _write_record(self, out: Path, files: Hashes, findings: dict[str, Any]) -> None:
        stage, plan = self._stage, self._plan
        record = Record(
            stage=stage.name,
            key=self._inputs.key,
            task=plan.task,
            params=recorded_values(stage, plan.params),
            inputs={name: self._workspace.record(name).key for name in stage.upstream},
            made_by=self._inputs.made_by,
            files=dict(sorted(files.items())),
            outputs=outputs_hash(out, stage.name),
            **findings,
        )
        record.write(out)

    @contextmanager
    def _replacing_outputs(self) -> Iterator[Path]:
        """The old outputs go only once the new ones exist. They may be this run's own input."""
        folder = self._folder
        if (out := folder / ".new" / self._stage.name).exists():
            shutil.rmtree(out)
        out.mkdir(parents=True)
        try:
            yield out
            (folder / "record.json").unlink(missing_ok=True)  # it is unfinished until the last move
            for old in folder.iterdir():
                if old.name in (".new", ".gitignore"):
                    continue
                if old.is_dir() and not old.is_symlink():
                    shutil.rmtree(old)
                else:
                    old.unlink()
            for new in sorted(out.iterdir(), key=lambda path: path.name == "record.json"):
                new.rename(folder / new.name)
        finally:
            shutil.rmtree(out.parent)
