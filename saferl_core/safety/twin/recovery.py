"""Learning to recover, by gradient through the twin, on top of its backup."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.nn.encoders import CLIP
from saferl_core.nn.optimizers import Diagnostics, Optimizer
from saferl_core.safety.twin.backups import LinearBackup
from saferl_core.safety.twin.crash_tests import crashes_of
from saferl_core.safety.twin.margins import HOPELESS, follow, least_margins
from saferl_core.safety.twin.regression import ridge
from saferl_core.safety.twin.rollouts import (
    Rollouts,
    clip_gradient,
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

# Its training
_FIRST_RATE = 1e-2  # of Adam; a refit only adjusts, and takes half
# Times the actions' standard deviation, on top of an LQR that is nearly right.
_RESIDUAL_RATE = 0.01
_BETAS = (0.7, 0.95)  # short memories, as each update changes where roll-outs go
_ROLLOUTS = 128  # in an update
_FIRST_HORIZON = 8  # steps; through more, an untrained policy's gradient explodes
_GROWING_PARTS = 3  # the horizon is whole after one part in so many of a first fit
_REFIT_SAVING = 4  # a refit only adjusts, in one update for so many of a first fit
_PROBE_JITTER = 0.1  # standard deviations of a step, so that no two features move only together

# The choice among rivals
_TRIALS = 512  # starts: enough to tell shares apart that differ by a few percent
_NEARLY_ALL = 0.8  # of those, as they are drawn around the edge of what is recoverable
_AS_WELL = 0.95  # of the best rival's share, from which the action of rest is preferred
# The same where rest is a bound of the range. No linear law settles there, so any other pushes
# for ever, which overcharges a battery long after the horizon.
_AS_WELL_IF_SWITCHED_OFF = 0.6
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
    passes: bool  # the validation
    share: float  # of starts that it recovers from
    backup: int
    safety: SafetyModel


def fit_recovery(
    safety: SafetyModel, twin: Twin, steps: TransitionsWithPast, settings: TwinSettings, new: bool
) -> Diagnostics:
    """A network on top of a backup's law, or that law alone: whichever does better. A first fit
    also tries the next backup, unless one recovers from nearly all starts. The action of rest is
    preferred wherever it does about as well."""
    updates = math.ceil(settings.recovery_updates / (1 if new else _REFIT_SAVING))
    if not safety.spec.regulated:
        return _descend(safety, twin, settings, updates, new)
    rivals: list[_Rival] = []
    found: Diagnostics = {}
    starts: tuple[Tensor, Tensor] | None = None
    in_charge, names = int(twin.chosen), list(twin.backups)
    rest = names.index("rest") if "rest" in names else None
    # Rest may do near the first data, and no longer where the agent has gone since.
    is_open = new or (in_charge == rest and not twin.backup.is_switched_off)

    def judged(label: str, rival: SafetyModel) -> _Rival:
        nonlocal starts
        starts = starts or draw_starts(twin, rival, _TRIALS)  # from a pool that has just grown
        passes = not crashes_of(rival.recover, twin, steps, settings).are_too_many
        found[f"recovered_share_{label}"] = share = _recovered_share(rival, twin, starts, settings)
        return _Rival(passes, share, int(twin.chosen), rival)

    rate = _RESIDUAL_RATE * twin.model.dynamics.input_std[0, twin.model.width :].mean().item()
    for index, (name, backup) in enumerate(twin.backups.items()):
        if index == rest or not (index == in_charge or (is_open and backup.exists)):
            continue
        twin.chosen.fill_(index)
        tuned = _with_the_law(safety, twin, alone=is_open)
        alone = _with_the_law(safety, twin, alone=True)
        found |= _descend(tuned, twin, settings, math.ceil(updates / 2), new=False, rate=rate)
        rivals += [judged(name, tuned), judged(f"{name}_alone", alone)]
        best = max(rivals, key=lambda it: it[:2])
        if best.passes and best.share >= _NEARLY_ALL:
            break
    if rest is not None and (new or in_charge == rest):
        twin.chosen.fill_(rest)
        resting = judged("rest", _with_the_law(safety, twin, alone=True))
        as_well = _AS_WELL_IF_SWITCHED_OFF if twin.backup.is_switched_off else _AS_WELL
        if not rivals or (
            resting.passes and resting.share >= as_well * max(best.share, _NEARLY_ALL / 2)
        ):
            best = resting
    twin.chosen.fill_(best.backup)
    safety.load_state_dict(best.safety.state_dict())
    return found


@torch.no_grad()
def _with_the_law(safety: SafetyModel, twin: Twin, alone: bool) -> SafetyModel:
    """A copy, with the backup's law as weights on its features, which are linear in the state."""
    safety, backup = copy.deepcopy(safety), twin.backup
    assert isinstance(backup, LinearBackup) and safety.recovery is not None
    for weights in safety.recovery.net.last.parameters() if alone else ():
        weights.zero_()
    model, count = twin.model, len(twin.seen)
    jitter = model.dynamics.output_std[0, : model.size].repeat(1 + twin.task.window)
    readings = twin.seen[:, : model.width]
    state = model.complete(readings + _PROBE_JITTER * jitter * torch.randn_like(readings))
    probes = Rollouts(twin, state, random_history(twin, count))
    features = safety.encoder.forward(probes.inputs())
    unclipped = features.abs().amax(1) < CLIP
    logits = backup.logits(probes.backup_state())
    safety.linear_law[:] = ridge(features[unclipped], logits[unclipped])
    return safety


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
    optimizer = Optimizer("recovery", safety.recovery.parameters(), rate, betas=_BETAS, clip=1.0)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        grown = min(1.0, _GROWING_PARTS * update / updates) if new else 1.0
        steps = min(horizon, round(_FIRST_HORIZON + grown * (horizon - _FIRST_HORIZON)))
        start, history = draw_starts(twin, safety, _ROLLOUTS)
        rollouts, states, logits = varied_rollouts(twin, start, history, settings), [], []
        halfway = rollouts.backup_state()
        for step in range(steps):
            halfway = rollouts.backup_state().detach() if step == steps // 2 else halfway
            logits.append(safety.recovery_logits(safety.encoder.forward(rollouts.inputs())))
            states.append(rollouts.step(logits[-1].tanh()))
            if twin.model.can_run_away:
                clip_gradient(logits[-1])
        path = torch.cat(states)
        margins = twin.margins(path).view(steps, len(start), -1)
        resting_cost = twin.region.resting_cost(twin.model.coordinates(path)).view(steps, -1)
        terminal = twin.backup.terminal_margin(halfway, rollouts.backup_state())
        loss = recovery_loss(margins, resting_cost, torch.stack(logits), terminal)
        diagnostics |= optimizer.minimise(loss, 1 - update / updates)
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
