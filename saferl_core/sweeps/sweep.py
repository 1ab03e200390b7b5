"""`saferl sweep`: every distinct step once, as soon as its inputs exist."""

import shutil
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, chdir, closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError, warning_once
from saferl_core.common.host import cores
from saferl_core.common.records import Record
from saferl_core.common.user_code import forget_user_code
from saferl_core.common.workspace import Workspace
from saferl_core.envs.backends import backend_of
from saferl_core.jobs.plan import Plan, StageInputs
from saferl_core.jobs.running import report_failure
from saferl_core.jobs.stages import PIPELINE
from saferl_core.sweeps.cluster import Cluster
from saferl_core.sweeps.execution import Folders, Workers, link_outputs
from saferl_core.sweeps.plan import Step, Trial, make_trials, parse_grid, take_snapshot
from saferl_core.tracking.results import publish_or_keep


def sweep(assignments: Sequence[str], jobs: int | None, ray_address: str | None) -> None:
    trials, state = make_trials(parse_grid(assignments)), Workspace.here().state
    folders = Folders(state / "sweeps", state)
    try:
        lock = FileLock(folders.root / "lock").acquire(blocking=False)
    except Timeout:
        raise SaferlError("Another sweep is running in this project. Wait for it.") from None
    with lock, warning_once(), ExitStack() as held:
        take_snapshot(trials, folders.snapshot)
        # Keys are those of the snapshot's files, which are the ones that the trials read.
        held.enter_context(chdir(folders.snapshot))
        forget_user_code()
        runs = [TrialRun.of(trial, Workspace(folders.snapshot / "data", state)) for trial in trials]
        if any(run.plan.params.env.real for run in runs):
            if ray_address or (jobs or 1) > 1:
                raise SaferlError("With env.real there is one machine. Drop -j and --ray-address.")
            jobs = 1
        executor: Cluster | Workers
        if ray_address:
            executor = Cluster(ray_address, folders)
            jobs = jobs or executor.cores
        else:
            jobs = min(jobs or cores(), len(runs))
            executor = held.enter_context(closing(Workers(folders, jobs, max(1, cores() // jobs))))
        try:
            failures = _run_all(runs, executor, jobs)
        except KeyboardInterrupt:
            raise SaferlError("Stopped. The same command goes on from here.") from None
    if failures:
        raise SaferlError("\n".join([f"{len(failures)} of {len(runs)} trials failed.", *failures]))
    print(f"All {len(runs)} trials are finished. See them with saferl compare or saferl ui.")


@dataclass(eq=False)
class TrialRun:
    trial: Trial
    plan: Plan
    outputs: dict[str, Path] = field(default_factory=dict)  # of its finished stages
    next_inputs: StageInputs | None = None  # of the first stage that has not finished

    @classmethod
    def of(cls, trial: Trial, workspace: Workspace) -> "TrialRun":
        try:
            run = cls(trial, Plan(trial.written, workspace))
            run.advance({})
        except SaferlError as error:
            raise SaferlError(f"Trial {trial.name}: {error}") from error
        return run

    def advance(self, finished: dict[str, Path]) -> None:
        """Past each stage that this sweep has `finished`, or that the store holds."""
        for stage in PIPELINE[len(self.outputs) :]:
            upstream = {name: self.outputs[name] for name in stage.upstream}
            self.next_inputs = inputs = self.plan.inputs(stage, upstream)
            if inputs.key in finished:
                self.outputs[stage.name] = finished[inputs.key]
            elif entry := inputs.store.find(inputs.key, inputs.named):
                self.outputs[stage.name] = entry.content
            else:
                return
        self.next_inputs = None

    def next_step(self) -> Step:
        assert self.next_inputs is not None
        return Step(
            stage=self.next_inputs.stage.name,
            key=self.next_inputs.key,
            inputs={name: self.outputs[name] for name in self.next_inputs.stage.upstream},
            params_text=self.trial.params_text,
            gpus=int(self.plan.written.device == "cuda"),
            is_compiled=backend_of(self.plan.task).is_compiled,
        )

    def publish(self) -> None:
        with TemporaryDirectory() as data:
            link_outputs(Path(data), self.outputs)
            publish_or_keep(Workspace(Path(data), self.plan.workspace.state), self.trial.name)
        print(f"{self.trial.name}: finished", flush=True)


def _run_all(runs: list[TrialRun], executor: Cluster | Workers, jobs: int) -> list[str]:
    """Returns why each trial failed that did."""
    waiting, failures = list(runs), []
    finished: dict[str, Path] = {}
    errors: dict[str, BaseException] = {}
    running: dict[Future[Path], StageInputs] = {}
    with ThreadPoolExecutor(jobs) as pool, ExitStack() as stack:
        stack.callback(executor.stop)  # before the pool waits for its steps
        while waiting:
            for run in list(waiting):
                if run.next_inputs and run.next_inputs.key in finished:
                    run.advance(finished)
                name, inputs = run.trial.name, run.next_inputs
                if inputs is None:
                    waiting.remove(run)
                    run.publish()
                elif inputs.key in errors:
                    waiting.remove(run)
                    failures.append(f"Trial {name}: {errors[inputs.key]}")
                    print(f"{name}: {inputs.stage.name} failed", flush=True)
                    report_failure(run.plan, run.plan.workspace, inputs.stage.name, name)
                elif len(running) < jobs and all(it.key != inputs.key for it in running.values()):
                    print(f"{name}: {inputs.stage.name}", flush=True)
                    running[pool.submit(executor.run, run.next_step())] = inputs
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                inputs = running.pop(future)
                if error := future.exception():
                    errors[inputs.key] = error
                else:
                    finished[inputs.key] = _stored(inputs, future.result())
    return failures


def _stored(inputs: StageInputs, outputs: Path) -> Path:
    """Moves a step's outputs into the store. A node of a cluster could not reach that."""
    files = Record.read(outputs).files
    beyond_the_key = {name: files[name] for name in files.keys() - inputs.keyed}
    entry = inputs.store.add_copy(inputs.key, outputs, beyond_the_key)
    shutil.rmtree(outputs.parent)
    return entry.content
