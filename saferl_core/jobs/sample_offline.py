"""Gather the transitions that the safety critic learns from."""

from collections.abc import Iterable

from saferl_core.common.settings import NO_FILE, optional_path
from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.datasets.importers.mixing import Mixture
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import describe, make_envs, require_reference
from saferl_core.jobs.sampling import Sampling
from saferl_core.jobs.stage import Context, Skipped, Stage, Summary


def describe_task(params: Params) -> Task:
    task, evaluate = describe(params.env), params.evaluate
    if backend_of(task).reference and evaluate.reference_episodes and evaluate.episodes:
        require_reference()  # now, and not in the last stage after ten minutes
    return task


def run(stage: Context) -> Summary:
    params, task, settings = stage.params, stage.task, stage.params.sample
    if not settings.steps and settings.files == NO_FILE:
        return Skipped("sample.steps is 0" if task.has_cost else f"{task.id} has no violations")
    # The user's files come first, so that a fault in them shows before any sampling.
    with Mixture(
        task, optional_path(settings.files), task.has_cost, stage.workspace.state
    ) as files:
        steps, violations = files.steps, files.violations
        sampled: Iterable[Transitions] = ()
        if settings.steps:
            workers, render = stage.runtime.workers, settings.frames
            with make_envs(task, params.env, settings.envs, workers, render=render) as envs:
                stage.drive(job := Sampling(envs, settings, params.seed))
            sampled = job.tables()
            job.write_extras(stage.out)
            steps, violations = steps + job.done, violations + job.collector.log.violations
        write_transitions(stage.out / "transitions.parquet", Header.of(task), files.after(sampled))
    return {"steps": steps, "violations": violations}


STAGE = Stage(
    "sample_offline",
    run,
    reads=("seed", "env", "sample"),
    files=("env.source", "sample.model", "sample.files"),
    upstream=(),
    describe=describe_task,
)
