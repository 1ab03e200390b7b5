"""Everything that happens around a stage's own work."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, exit_on_error
from saferl_core.common.records import DATA, Point, Record, read_record
from saferl_core.common.task import Task
from saferl_core.pipeline.checkpoints import Checkpoints
from saferl_core.pipeline.definition import Definition
from saferl_core.pipeline.job import Job
from saferl_core.pipeline.locks import resume_folder, sole_writer
from saferl_core.pipeline.process import prepare_process, require_device
from saferl_core.pipeline.runner import Stopped, drive
from saferl_core.settings.reading import parse, read_yaml
from saferl_core.settings.resolve import resolve
from saferl_core.settings.schema import Params, RuntimeSettings
from saferl_core.tracking.live import LiveRun


@dataclass
class Stage:
    name: str
    key: str
    task: Task
    params: Params  # resolved, and only the keys that dvc.yaml declares for this stage
    runtime: RuntimeSettings  # never changes a result, so no stage declares it
    live: LiveRun
    resume: Path
    curve: list[Point] = field(default_factory=list)

    @property
    def out(self) -> Path:
        return DATA / self.name

    def run(self, job: Job) -> None:
        self.live.start(self.resume)
        interval = self.runtime.checkpoint_seconds
        drive(self.name, job, Checkpoints(self.resume), interval, self.live.log)
        self.curve = job.curve.points

    def finish(self, summary: dict[str, Any]) -> None:
        self._record(summary=summary, curve=self.curve)
        self.live.finish(sorted(self.out.glob("*.safetensors")))

    def skip(self, reason: str) -> None:
        print(f"{self.name}: nothing to do, as {reason}.")
        self._record(skipped=True)

    def _record(self, **content: Any) -> None:
        values = self.params.flat()
        Record(stage=self.name, key=self.key, task=self.task, params=values, **content).write()


def recorded_task(upstream: str) -> Callable[[Params], Task]:
    """How a stage that runs no simulator finds its task."""

    def find(params: Params) -> Task:
        task = read_record(upstream).task
        if task.id != params.env.id:
            raise SaferlError(
                f"{upstream}'s data belongs to {task.id}, but env.id is {params.env.id}. "
                "Run dvc repro."
            )
        return task

    return find


@contextmanager
def open_stage(name: str, find_task: Callable[[Params], Task]) -> Iterator[Stage]:
    """Validate the whole of params.yaml, take the locks, seed torch, and clean up after success."""
    with exit_on_error():
        written = parse(read_yaml(Path("params.yaml")))
        require_device(written.device)
        task = find_task(written)
        params, definition = resolve(written, task), Definition.load(name, written)
        key, view = definition.key(params), definition.view(params)
        with sole_writer(name), resume_folder(name, key) as resume:
            prepare_process(params.seed)
            live = LiveRun(name, key, view.flat(), enabled=params.runtime.tracking)
            try:
                yield Stage(name, key, task, view, params.runtime, live, resume)
            except BaseException as error:
                live.abort(killed=isinstance(error, Stopped | KeyboardInterrupt))
                raise
            if resume.exists():
                shutil.rmtree(resume)
