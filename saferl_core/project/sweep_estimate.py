"""`saferl sweep --dry-run`: what a sweep will cost, before any of it runs."""

from collections.abc import Sequence

from saferl_core.common.errors import SaferlError
from saferl_core.config.params import Params
from saferl_core.config.resolve import resolve
from saferl_core.project.estimate import Estimate, estimate, span
from saferl_core.rollout.factory import describe


def print_estimates(trials: Sequence[tuple[str, Params]], jobs: int) -> None:
    """Trials that differ only in their seed are timed once."""
    timed: dict[str, Estimate] = {}
    steps, seconds = 0, []
    for name, written in trials:
        settings = written.model_copy(update={"seed": 0}).model_dump_json(warnings=False)
        if settings not in timed:
            try:
                task = describe(written.env, logs=written.sample.files)
                timed[settings] = estimate(resolve(written, task), task)
            except SaferlError as error:
                raise SaferlError(f"Trial {name}: {error}") from error
        print(f"{name}: {timed[settings]}", flush=True)
        steps += timed[settings].steps
        seconds.append(timed[settings].seconds)
    jobs = min(jobs, len(trials))
    print(
        f"In all: {len(trials)} trials, {steps:,} steps, and about "
        f"{span(max(sum(seconds) / jobs, *seconds))} with {jobs} at a time. Stages that are shared "
        "or finished make it less. Nothing was run."
    )
