"""What a plant's owner is told: what only they can cure, and why the shield acted."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from saferl_core.agent.safety import SafetyModel
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.datasets.wraps import spans_of_wraps
from saferl_core.safety.twin.findings import (
    Check,
    FailedCheck,
    Findings,
)
from saferl_core.safety.twin.margins import least_margins
from saferl_core.safety.twin.plant.effects import check_effects, learned_effects
from saferl_core.safety.twin.plant.exogenous import seemingly_exogenous
from saferl_core.safety.twin.plant.windows import advise_window
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

_EXPLAINED = 256  # overruled proposed actions: enough to tell shares to a few percent


def audit(twin: Twin, steps: TransitionsWithPast, findings: Findings, first: bool) -> None:
    """Adds to the findings about the model."""
    findings.effects = learned_effects(twin)
    if findings.trusted:
        findings.failed_checks = list(check_effects(twin, steps, findings.effects))
    if first:
        _look_for_a_hidden_state(twin, steps, findings)


def _look_for_a_hidden_state(twin: Twin, steps: TransitionsWithPast, findings: Findings) -> None:
    window, hidden = advise_window(twin, steps)
    findings.suggested_window = window
    findings.hints = list(unstated(twin, steps))
    if hidden:  # which explains every other failure
        message = (
            f"the observation hides part of the state, which moves {' and '.join(hidden)}, "
            f"and earlier readings show it. Set env.window to {window}"
        )
        findings.failed_checks = [FailedCheck(Check.HIDDEN_STATE, message)]
    elif window and not findings.hints and not twin.task.window:
        advice = (
            "earlier readings show a state that the observation hides. With them the twin "
            f"errs less, and its shield needs less margin. Set env.window to {window}"
        )
        if findings.trusted:
            findings.hints.append(advice)
        else:  # after the others, as it is rarely their cause
            findings.failed_checks.append(FailedCheck(Check.HIDDEN_STATE, advice))


def unstated(twin: Twin, steps: TransitionsWithPast) -> Iterator[str]:
    """What the data suggests that the owner could tell. It explains many a failure."""
    task, spec, entries = twin.task, twin.spec, twin.task.layout.obs
    spans = spans_of_wraps(steps.obs[:, entries], steps.next_obs[:, entries])
    for entry in (entry for entry in spans if not task.periods[entry]):
        name = task.entry_names[entry]
        yield (
            f"{name} wraps round after about {spans[entry]:.4g}. State its exact period, as in "
            f"env.wraps: {{{name}: {spans[entry]:.4g}}}"
        )
    moving = [e for e in spec.entries if e not in (*spec.held, *spec.free, *spans)]
    if not task.exogenous and (names := ", ".join(seemingly_exogenous(task, steps, moving))):
        yield (
            f"no action seems to move {names}. If the machine does not choose them, set "
            f"env.exogenous to [{names}]"
        )


@torch.no_grad()
def why_it_acted(
    twin: Twin, safety: SafetyModel, steps: TransitionsWithPast, settings: TwinSettings
) -> dict[str, float]:
    """Of the overruled proposed actions in these steps, the share for which each margin was the
    tightest."""
    model, steps = twin.model, twin.teachable(steps[steps.intervened])
    if not len(steps):
        return {}
    steps = steps[np.linspace(0, len(steps) - 1, twin.whole_members(_EXPLAINED)).astype(int)]
    starts = model.complete(model.readings_of(steps.obs)), model.history_of(steps.obs)
    proposed = twin.codec.encode(model.tensor(steps.proposed))
    with torch.random.fork_rng(devices=[]):
        tightest = least_margins(safety, twin, starts, proposed, settings).argmin(1).tolist()
    causes = [*twin.edge_names, *twin.region.edge_names, "the terminal set"]
    counts = Counter(causes[at] for at in tightest).most_common()
    return {cause: count / len(steps) for cause, count in counts}
