"""Gather the transitions that the safety critic learns from."""

from collections.abc import Iterable

from saferl_core.common.settings import NO_FILE, optional_path
from saferl_core.common.tally import Tally
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.datasets.held_out import HELD_OUT, hold_out
from saferl_core.datasets.importers.mixing import Mixture
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import describe, make_envs, require_reference
from saferl_core.envs.machine.owner import Machine
from saferl_core.envs.settings import KNOWLEDGE_KEYS
from saferl_core.jobs.stage import Context, Skipped, Stage, Summary
from saferl_core.rollout.controller import Controller
from saferl_core.training.first_steps import DitheredSteps, FirstSteps
from saferl_core.training.sampling import Sampling


def describe_task(params: Params, tally: Tally, known: Task | None, workspace: Workspace) -> Task:
    task = describe(params.env, tally, known, params.sample.files, workspace)
    evaluate = params.evaluate
    if backend_of(task).reference and evaluate.reference_episodes and evaluate.episodes:
        require_reference()  # now, and not in the last stage after ten minutes
    return task


def run(stage: Context) -> Summary:
    task, settings = stage.task, stage.params.sample
    if not task.has_cost and not settings.steps and settings.files == NO_FILE:
        return Skipped(f"{task.id} has no violations")
    if settings.kind == "none":
        return Skipped("the method needs no offline data (sample.kind crashes samples anyway)")
    if not settings.steps and settings.files == NO_FILE:
        return Skipped("sample.steps is 0")
    # The user's files come first, so that a fault in them shows before any sampling.
    needs_cost = task.has_cost and not task.limits and settings.kind == "crashes"
    with Mixture(task, optional_path(settings.files), needs_cost, stage.resume) as files:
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
        with make_envs(task, env, 1, tally=stage.tally) as envs:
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
    with make_envs(task, env, settings.envs, workers, (), settings.frames, stage.tally) as envs:
        stage.drive(job := Sampling(envs, settings, seed))
    job.write_extras(stage.out)
    return job


STAGE = Stage(
    "sample_offline",
    run,
    reads=("seed", "env", "sample"),
    files=("env.source", "sample.model", "sample.files"),
    upstream=(),
    describe=describe_task,
    kept=3,
    spares_the_machine=(
        "saferl",
        "libraries",
        "env.window",
        "env.history",
        *KNOWLEDGE_KEYS,
    ),
    follows=(  # they decide whether the method learns from crashes, in a twin, or not at all
        *("method", "critic", "recovery", "pretrain", "shield.type"),
        *("online.learner", "penalty.type", "sac.measure"),
        *("online.critic_update_ratio", "online.recovery_update_ratio"),
    ),
)
