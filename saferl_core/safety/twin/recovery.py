"""Learning to recover, by gradient through the twin, on top of its backup."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.descent import Descent, Diagnostics
from saferl_core.nn.encoders import CLIP
from saferl_core.safety.twin.backups import LinearBackup
from saferl_core.safety.twin.crash_tests import crashes_of
from saferl_core.safety.twin.margins import HOPELESS, follow, least_margins
from saferl_core.safety.twin.regression import ridge
from saferl_core.safety.twin.rollouts import (
    Rollouts,
    clip_slope,
    draw_starts,
    random_history,
    varied_rollouts,
)
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

# The loss
_BARRIER = 0.2  # the margin under which recovery's cost rises: twice what the shield keeps
_SHARPNESS = 10.0  # of that rise, which so is smooth over a tenth of a unit
_REST_WEIGHT = 0.2  # low enough that no limit is risked for the sake of coming to rest
_LOGIT_WEIGHT = 1e-3  # keeps tanh out of saturation, where no gradient returns
_COST_FLOOR = 0.05  # under the logarithm, so that starts which are safe anyway count little

# Its descent
_FIRST_RATE = 1e-2  # of Adam; a refit only adjusts, and takes half
_RESIDUAL_RATE = 0.01  # times the actions' deviation, on top of a regulator that is nearly right
_BETAS = (0.7, 0.95)  # short memories, as each update changes where roll-outs go
_ROLLOUTS = 128  # in an update
_FIRST_HORIZON = 8  # steps; through more, an untrained policy's gradient explodes
_GROWING_PARTS = 3  # the horizon is whole after one part in so many of a first fit
_REFIT_SAVING = 4  # a refit only adjusts, in one update for so many of a first fit
_PROBE_JITTER = 0.1  # deviations of a step, so that no two features move only together

# The choice among rivals
_TRIALS = 512  # starts: enough to tell shares apart that differ by a few percent
_NEARLY_ALL = 0.8  # of those, as they are drawn around the edge of what is recoverable
_LONG_RUN = 4  # horizons, over which a rival for recovery is followed
_BROKEN_PROMISE = 20.0  # starts that are refused, for each that is passed and crashes


def recovery_loss(
    margins: Tensor, resting_cost: Tensor, logits: Tensor, terminal: Tensor
) -> Tensor:
    """E log(floor + mean over time of [Σ barrier(margin) + rest + logits²] + barrier(terminal)).

    Each but the terminal margin is [steps, starts, ...]. The logarithm keeps hopeless starts from
    drowning the others.
    """
    cost = functional.softplus(_BARRIER - margins, _SHARPNESS).sum(2)
    cost = cost + _REST_WEIGHT * resting_cost + _LOGIT_WEIGHT * logits.square().sum(2)
    ending = functional.softplus(_BARRIER - terminal, _SHARPNESS)
    return (_COST_FLOOR + cost.mean(0) + ending).log().mean()


class _Rival(NamedTuple):
    passes: bool  # the rehearsal
    share: float  # of starts that it recovers from
    backup: int
    safety: SafetyModel


def fit_recovery(
    safety: SafetyModel, twin: Twin, steps: Transitions, settings: TwinSettings, new: bool
) -> Diagnostics:
    """A network on top of a backup's law, or that law alone: whichever does better. A first fit
    also tries the next backup, unless one recovers from nearly all starts."""
    updates = math.ceil(settings.recovery_updates / (1 if new else _REFIT_SAVING))
    if not safety.spec.regulated:
        return _descend(safety, twin, settings, updates, new)
    rivals: list[_Rival] = []
    found: Diagnostics = {}
    rate = _RESIDUAL_RATE * twin.model.dynamics.input_deviation[0, twin.model.width :].mean().item()
    for index, (name, backup) in enumerate(twin.backups.items()):
        if backup is not twin.backup and not (new and backup.exists):
            continue
        twin.chosen.fill_(index)
        tuned, alone = copy.deepcopy(safety), copy.deepcopy(safety)
        _lay_law(alone, twin, alone=True)
        _lay_law(tuned, twin, alone=new)
        found |= _descend(tuned, twin, settings, math.ceil(updates / 2), new=False, rate=rate)
        if not rivals:  # all meet the same, from a pool that has just grown
            starts = draw_starts(twin, tuned, _TRIALS)
        for label, rival in {name: tuned, f"{name}_alone": alone}.items():
            passes = not crashes_of(rival.recover, twin, steps, settings).are_too_many
            rivals.append(
                _Rival(passes, _recovered_share(rival, twin, starts, settings), index, rival)
            )
            found[f"recovered_share_{label}"] = rivals[-1].share
        if (best := max(rivals, key=lambda it: it[:2])).passes and best.share >= _NEARLY_ALL:
            break
    twin.chosen.fill_(best.backup)
    safety.load_state_dict(best.safety.state_dict())
    return found


@torch.no_grad()
def _lay_law(safety: SafetyModel, twin: Twin, alone: bool) -> None:
    """The backup's, as weights on the shield's features, which are linear in its state."""
    backup = twin.backup
    assert isinstance(backup, LinearBackup) and safety.recovery is not None
    for weights in safety.recovery.net.last.parameters() if alone else ():
        weights.zero_()
    model, count = twin.model, len(twin.seen)
    jitter = model.dynamics.output_deviation[0, : model.size].repeat(1 + twin.task.window)
    readings = twin.seen[:, : model.width]
    state = model.complete(readings + _PROBE_JITTER * jitter * torch.randn_like(readings))
    probes = Rollouts(twin, state, random_history(twin, count))
    features = safety.encoder.forward(probes.inputs())
    unclipped = features.abs().amax(1) < CLIP
    logits = backup.logits(probes.regulated_state())
    safety.regulator[:] = ridge(features[unclipped], logits[unclipped])


def _descend(
    safety: SafetyModel,
    twin: Twin,
    settings: TwinSettings,
    updates: int,
    new: bool,
    rate: float = 0.0,
) -> Diagnostics:
    """Backpropagation through time: each update follows recovery from fresh starts, with varied
    actuators. Starts that it survives join the pool from which the next ones are pushed."""
    assert safety.recovery is not None
    horizon, rate = settings.horizon, rate or (_FIRST_RATE if new else _FIRST_RATE / 2)
    descent = Descent("recovery", safety.recovery.parameters(), rate, betas=_BETAS, clip=1.0)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        grown = min(1.0, _GROWING_PARTS * update / updates) if new else 1.0
        steps = min(horizon, round(_FIRST_HORIZON + grown * (horizon - _FIRST_HORIZON)))
        start, history = draw_starts(twin, safety, _ROLLOUTS)
        rollouts, states, logits = varied_rollouts(twin, start, history, settings), [], []
        halfway = rollouts.regulated_state()
        for step in range(steps):
            halfway = rollouts.regulated_state().detach() if step == steps // 2 else halfway
            logits.append(safety.recovery_logits(safety.encoder.forward(rollouts.inputs())))
            states.append(rollouts.step(logits[-1].tanh()))
            if twin.model.can_run_away:
                clip_slope(logits[-1])
        path = torch.cat(states)
        margins = twin.margins(path).view(steps, len(start), -1)
        resting_cost = twin.region.resting_cost(twin.model.coordinates(path)).view(steps, -1)
        terminal = twin.backup.terminal_margin(halfway, rollouts.regulated_state())
        loss = recovery_loss(margins, resting_cost, torch.stack(logits), terminal)
        diagnostics |= descent.minimise(loss, 1 - update / updates)
        survived = margins.amin((0, 2)) > 0
        twin.remember(start[survived], history[survived])
    return diagnostics


@torch.no_grad()
def _recovered_share(
    safety: SafetyModel, twin: Twin, starts: tuple[Tensor, Tensor], settings: TwinSettings
) -> float:
    """Less the starts that it only seems to recover from, and crashes from after the horizon. The
    critic would pass those, so each weighs as much as many that it must refuse."""
    action = safety.recover(twin.inputs(*starts))
    seems = least_margins(safety, twin, starts, action, settings).amin(1) > 0
    rollouts, steps = varied_rollouts(twin, *starts, settings), _LONG_RUN * settings.horizon
    crashes = follow(safety, rollouts, action, steps, twin.clearances).amin(1) < HOPELESS
    return (seems.float() - _BROKEN_PROMISE * (seems & crashes)).mean().item()
