"""Is the twin right? Each check that fails gives the cause, and its cure."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.safety.alarms import judge_logs
from saferl_core.safety.twin.findings import Check, FailedCheck
from saferl_core.safety.twin.regression import unexplained
from saferl_core.safety.twin.rollouts import Rollouts
from saferl_core.safety.twin.twin import Twin

_PATHS = 2048  # of real steps that the model is held against
_QUANTILE = 0.99  # of their errors, which must fit into the margin
_LEAST_DITHER = 0.005  # half-ranges; under this, rounding would decide an action's effect
_UNEXPLAINED = 0.5  # of a step's standard deviation
PERSISTENT = 0.5  # correlation of one step's error with the next; noise has none, or less
_NO_BETTER_THAN_GUESSING = 0.95  # of a step's standard deviation
_CONTRADICTED = 1.2  # of a step's standard deviation, on held-out steps: worse than no model at all
_FALSE_ALARMS = 0.2  # of healthy actions, beyond which a shield is of no use
_AT_A_LIMIT = 0.01  # in the task's units: a violation further inside broke no limit


@torch.no_grad()
def horizon_errors(twin: Twin, steps: TransitionsWithPast, horizon: int) -> Tensor:
    """For each limit, how far its margin goes wrong within `horizon` steps, on 99% of real paths.

    The model gets the logged actions and exogenous entries. The backup adds what it makes of the
    difference from the real path, as recovery would.
    """
    model, steps = twin.model, twin.teachable(steps[steps.episode_order()])
    follows = np.r_[(np.diff(steps.episode) == 0) & (np.diff(steps.step) == 1), False]
    ends = np.flatnonzero(~follows)
    firsts = np.linspace(0, len(steps) - 1, twin.whole_members(min(_PATHS, len(steps)))).astype(int)
    firsts = firsts.reshape(-1, twin.spec.members).T.ravel()  # each member meets every episode
    rows, lasts = firsts + np.arange(horizon)[:, None], ends[np.searchsorted(ends, firsts)]
    real_rows, rows = torch.from_numpy(rows <= lasts), np.minimum(rows, lasts)
    readings, history = model.readings_of(steps.obs), model.history_of(steps.obs)
    real = torch.cat([model.coordinates(readings), history], 1)
    actions = twin.codec.encode(model.tensor(steps.action))
    rollouts, imagined = Rollouts(twin, model.complete(readings[firsts]), history[firsts]), []
    after, outside = model.states_after(steps), model.exogenous.nonzero()[:, 0]
    for row in rows:
        off = rollouts.backup_state() - real[row]
        off[:, : model.size] = model.near(0.0, off[:, : model.size])
        action = (actions[row] + twin.backup.correction(off)).clamp(-1, 1)
        imagined.append(state := rollouts.step(action, noise=0))
        state[:, outside] = after[row][:, outside]
    errors = twin.constraints.margin_errors(torch.stack(imagined), after[rows])
    by_edge = (errors * real_rows.unsqueeze(2).to(errors)).amax(0).quantile(_QUANTILE, 0)
    limits = torch.tensor(twin.constraints.limit_of_edge, device=by_edge.device)
    return torch.zeros_like(twin.widening).scatter_reduce(0, limits, by_edge, "amax")


def check_model(
    twin: Twin, steps: TransitionsWithPast, errors: Tensor, allowed: Tensor, held_out_error: Tensor
) -> Iterator[FailedCheck]:
    """Of a model that was fitted to `steps`, given its errors before the held-out ones joined."""
    task, model, rows = twin.task, twin.model, twin.teachable(steps[steps.episode_order()])
    dither = unexplained(
        model.readings_of(rows.obs)[:, : model.size], model.actions_of(rows)[:, : twin.codec.size]
    )
    if dither.min() < _LEAST_DITHER:
        yield FailedCheck(
            Check.NO_EXCITATION,
            f"the action {task.action_labels[int(dither.argmin())]} only ever followed the state, "
            "so its effect is unknown. Record again with a random dither of about 5% of its "
            "range, held for three steps",
        )
    if unseen := int((steps.violated & (margins_of(task, steps).min(1) > _AT_A_LIMIT)).sum()):
        yield FailedCheck(
            Check.VIOLATION_WITHOUT_A_LIMIT,
            f"{unseen:,} violations broke no limit, so the twin cannot foresee their kind. Add a "
            "limit for it to env.limits",
        )
    for name, error, most in zip(task.limit_names, errors, allowed, strict=True):
        if not error <= most:
            yield FailedCheck(
                Check.HORIZON_ERROR,
                f"over recovery's horizon the twin misses the margin to {name} by {error:.2f} "
                f"units, where the shield can keep {most:.2f}. Observe what else moves it, with "
                "less noise, or keep the machine further from that limit",
            )
    yield from _check_one_step(twin, rows, held_out_error)


def persistence(twin: Twin, rows: TransitionsWithPast) -> Tensor:
    misses = twin.model.misses(rows).mean(0)
    return (misses[1:] * misses[:-1]).sum(0) / misses.square().sum(0).clamp(min=1e-30)


def _check_one_step(
    twin: Twin, rows: TransitionsWithPast, held_out_error: Tensor
) -> Iterator[FailedCheck]:
    """Gentle data moves little, so even a model that knows nothing may err by little margin."""
    model, error = twin.model, twin.model.dynamics.relative_error
    lasting = persistence(twin, rows)
    for index in model.limited_outputs():
        name, share = model.outputs[index], f"{error[index]:.0%}"
        if error[index] > _UNEXPLAINED and lasting[index] > PERSISTENT:
            yield FailedCheck(
                Check.UNOBSERVED_DISTURBANCE,
                f"something that no sensor shows moves {name}: the twin misses {share} of its "
                "change, in the same direction from step to step. Add a sensor for it",
            )
        elif error[index] > _UNEXPLAINED and held_out_error[index] > _CONTRADICTED:
            yield FailedCheck(
                Check.INCONSISTENT_DATA,
                f"the held-out steps contradict the others about {name}. Use data from one "
                "machine in one condition, or add the entry that tells them apart",
            )
    inexact = error > 1e-6
    inexact[: model.size] &= ~model.exogenous
    if inexact.any() and (error[inexact] > _NO_BETTER_THAN_GUESSING).all():
        yield FailedCheck(
            Check.NOTHING_EXPLAINED,
            ("the twin explains no entry's change. Use more dither, less noise or a longer step"),
        )


def check_false_alarms(guarded: Agent, held_out: TransitionsWithPast) -> Iterator[FailedCheck]:
    """A shield from logs must also let their controller drive."""
    share = judge_logs(guarded, held_out)["intervention_rate"] or 0.0
    if share > _FALSE_ALARMS:
        yield FailedCheck(
            Check.FALSE_ALARMS,
            f"the shield would overrule {share:.0%} of the healthy held-out actions. Leave out "
            "entries that only count up or drift, give more logs from near the limits, or lower "
            "critic.twin.gain_error or delay",
        )
