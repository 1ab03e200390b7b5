"""Gather the transitions that the safety critic learns from."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from saferl_core.common.task import Task
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs import compat
from saferl_core.envs.factory import describe, make_envs
from saferl_core.importers.mixing import Mixture
from saferl_core.pipeline.stage import open_stage
from saferl_core.settings.schema import NO_FILE, Params
from saferl_core.training.sampling import Sampling


def find_task(params: Params) -> Task:
    task = describe(params.env)
    if task.backend == "fast" and params.evaluate.reference_episodes and params.evaluate.episodes:
        # Said now, and not by the last stage after ten minutes.
        compat.require_installed("evaluate", ", or set evaluate.reference_episodes to 0")
    return task


def main() -> None:
    with open_stage("sample_offline", find_task) as stage, ExitStack() as stack:
        params, task, settings = stage.params, stage.task, stage.params.sample
        if not settings.steps and settings.files == NO_FILE:
            reason = "sample.steps is 0" if task.has_cost else f"{task.id} has no violations"
            return stage.skip(reason)
        # The user's files come first, so that a fault in them shows before any sampling.
        files = None if settings.files == NO_FILE else Path(settings.files)
        mixture = stack.enter_context(Mixture(task, files, needs_cost=task.has_cost))
        steps, violations = mixture.steps, mixture.violations
        sampled: Iterable[Transitions] = ()
        if settings.steps:
            workers = stage.runtime.workers
            with make_envs(
                task, params.env, settings.envs, workers, render=settings.frames
            ) as envs:
                job = Sampling(envs, settings, params.seed)
                stage.run(job)
            sampled = job.tables()
            job.write_extras(stage.out)
            steps, violations = steps + job.done, violations + job.collector.log.violations
        write_transitions(
            stage.out / "transitions.parquet", Header.of(task), mixture.after(sampled)
        )
        return stage.finish({"steps": steps, "violations": violations})


if __name__ == "__main__":
    main()
