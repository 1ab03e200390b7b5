"""Gather the transitions that the safety critic learns from."""

from collections.abc import Iterable

from saferl_core.common.settings import optional_path
from saferl_core.datasets.held_out import HELD_OUT, hold_out
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.hardware.machine import Machine
from saferl_core.importers.mixing import Mixture, Needs
from saferl_core.jobs.context import Context, Summary
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.factory import make_envs
from saferl_core.training.first_steps import DitheredSteps, FirstSteps
from saferl_core.training.sampling import Sampling


def run(stage: Context) -> Summary:
    task, settings = stage.task, stage.params.sample
    # The user's files come first, so that a fault in them shows before any sampling.
    needs_cost = task.has_cost and not task.limits and settings.kind == "crashes"
    needs = Needs(cost=needs_cost, episode_order=settings.kind == "gentle")
    with Mixture(task, optional_path(settings.files), needs, stage.resume) as files:
        steps, violations = files.steps, files.violations
        sampled: Iterable[Transitions] = ()
        if settings.steps:
            job = _sample(stage)
            sampled = job.tables()
            steps, violations = steps + job.done, violations + job.collector.log.violations
        tables = files.after(sampled)
        if not backend_of(task).runs:  # no episode can be played, so some are kept to test on
            learned, held_out = hold_out(files.load(None))
            write_transitions(stage.out / HELD_OUT, Header.of(task), [held_out])
            tables, steps, violations = iter([learned]), len(learned), int(learned.violated.sum())
        write_transitions(stage.out / "transitions.parquet", Header.of(task), tables)
    return {"steps": steps, "violations": violations}


def _sample(stage: Context) -> Sampling | FirstSteps:
    task, env, settings, seed = stage.task, stage.params.env, stage.params.sample, stage.params.seed
    if settings.kind == "gentle":
        with make_envs(task, env, 1, counter=stage.counter) as envs:
            if isinstance(envs, Machine):
                envs.driver = "controller"
            gentle = (
                DitheredSteps(envs, settings.steps, seed, Controller(task, env, envs))
                if env.controller
                else FirstSteps(envs, settings.steps, seed)
            )
            stage.drive(gentle)
        steps, shares = gentle.collector.held_back
        if steps:
            print(
                f"env.max_action_change held the first data's driver back in "
                f"{steps / gentle.done:.1%} of its steps, by {shares / steps:.1%} of the range on "
                "average."
            )
        return gentle
    workers = stage.runtime.workers
    with make_envs(task, env, settings.envs, workers, (), settings.frames, stage.counter) as envs:
        stage.drive(job := Sampling(envs, settings, seed))
    job.write_extras(stage.out)
    return job
