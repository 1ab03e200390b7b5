"""Learning to recover, by gradient through the twin, on top of its regulator."""

import copy
import math

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.nn.descent import Descent, Diagnostics
from saferl_core.nn.encoders import CLIP
from saferl_core.safety.twin.dynamics import ridge
from saferl_core.safety.twin.margins import HOPELESS, follow, least_margins
from saferl_core.safety.twin.rollouts import (
    Rollouts,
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
_LARGEST_SLOPE = 1.0  # of one roll-out's loss along one action's logit
_BETAS = (0.7, 0.95)  # short memories, as each update changes where roll-outs go
_ROLLOUTS = 128  # in an update
_FIRST_HORIZON = 8  # steps; through more, an untrained policy's gradient explodes
_GROWING_PARTS = 3  # the horizon is whole after one part in so many of a first fit
_REFIT_SAVING = 4  # a refit only adjusts, in one update for so many of a first fit
_PROBE_JITTER = 0.1  # deviations of a step, so that no two features move only together

# The choice among rivals
_TRIALS = 512  # starts: enough to tell shares apart that differ by a few percent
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


def fit_recovery(shield: SafetyModel, twin: Twin, settings: TwinSettings, new: bool) -> Diagnostics:
    """Of the network on the regulator and the regulator alone, the one that recovers from more
    starts is kept. If both fail from most, a first fit also tries the network alone, and if that
    wins, refits go on with it."""
    updates = math.ceil(settings.recovery_updates / (1 if new else _REFIT_SAVING))
    has_regulator = twin.regulator is not None and twin.regulator.stabilises
    if not (has_regulator and (new or shield.regulator.any())):
        return _descend(shield, twin, settings, updates, new)
    rivals = {"regulated": shield, "linear": copy.deepcopy(shield)}
    untrained = copy.deepcopy(shield)
    _lay_regulator(rivals["linear"], twin, alone=True)
    _lay_regulator(shield, twin, alone=new)
    on_top = math.ceil(updates / 2) if new else updates
    deviation = twin.model.dynamics.input_deviation[0, twin.model.width :].mean().item()
    found = _descend(shield, twin, settings, on_top, new=False, rate=_RESIDUAL_RATE * deviation)
    starts = draw_starts(twin, shield, _TRIALS)
    shares = {name: _recovered_share(it, twin, starts, settings) for name, it in rivals.items()}
    if new and max(shares.values()) < 0.5:
        _descend(untrained, twin, settings, updates, new)
        rivals["learned"] = untrained
        shares["learned"] = _recovered_share(untrained, twin, starts, settings)
    shield.load_state_dict(rivals[max(shares, key=shares.__getitem__)].state_dict())
    return found | {f"recovered_share_{name}": share for name, share in shares.items()}


@torch.no_grad()
def _lay_regulator(shield: SafetyModel, twin: Twin, alone: bool) -> None:
    """The linear law, as weights on the shield's features, which are linear in its state."""
    assert twin.regulator is not None and shield.recovery is not None
    for weights in shield.recovery.net.last.parameters() if alone else ():
        weights.zero_()
    model, count = twin.model, len(twin.seen)
    jitter = model.dynamics.output_deviation[0, : model.size].repeat(1 + twin.task.window)
    readings = twin.seen[:, : model.width]
    state = model.complete(readings + _PROBE_JITTER * jitter * torch.randn_like(readings))
    probes = Rollouts(twin, state, random_history(twin, count))
    features = shield.encoder.forward(probes.inputs())
    unclipped = features.abs().amax(1) < CLIP
    logits = twin.regulator.logits(probes.regulated_state())
    shield.regulator[:] = ridge(features[unclipped], logits[unclipped])


def _descend(
    shield: SafetyModel,
    twin: Twin,
    settings: TwinSettings,
    updates: int,
    new: bool,
    rate: float = 0.0,
) -> Diagnostics:
    """Backpropagation through time: each update follows recovery from fresh starts, with varied
    actuators. Starts that it survives join the pool from which the next ones are pushed."""
    assert shield.recovery is not None
    horizon, rate = settings.horizon, rate or (_FIRST_RATE if new else _FIRST_RATE / 2)
    descent = Descent("recovery", shield.recovery.parameters(), rate, betas=_BETAS, clip=1.0)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        grown = min(1.0, _GROWING_PARTS * update / updates) if new else 1.0
        steps = min(horizon, round(_FIRST_HORIZON + grown * (horizon - _FIRST_HORIZON)))
        start, history = draw_starts(twin, shield, _ROLLOUTS)
        rollouts, states, logits = varied_rollouts(twin, start, history, settings), [], []
        halfway = rollouts.regulated_state()
        for step in range(steps):
            halfway = rollouts.regulated_state().detach() if step == steps // 2 else halfway
            logits.append(shield.recovery_logits(shield.encoder.forward(rollouts.inputs())))
            states.append(rollouts.step(logits[-1].tanh()))
            if twin.regulator is not None:
                logits[-1].register_hook(_clipped)
        path = torch.cat(states)
        margins = twin.margins(path).view(steps, len(start), -1)
        resting_cost = twin.region.resting_cost(twin.model.coordinates(path)).view(steps, -1)
        terminal = twin.terminal_margin(halfway, rollouts.regulated_state())
        loss = recovery_loss(margins, resting_cost, torch.stack(logits), terminal)
        diagnostics |= descent.minimise(loss, 1 - update / updates)
        survived = margins.amin((0, 2)) > 0
        twin.remember(start[survived], history[survived])
    return diagnostics


def _clipped(gradient: Tensor) -> Tensor:
    """Along a roll-out that falls, the gradient grows as the fall does, and drowns the rest."""
    most = _LARGEST_SLOPE / _ROLLOUTS
    return gradient.clamp(-most, most)


@torch.no_grad()
def _recovered_share(
    shield: SafetyModel, twin: Twin, starts: tuple[Tensor, Tensor], settings: TwinSettings
) -> float:
    """Less the starts that it only seems to recover from, and crashes from after the horizon. The
    critic would pass those, so each weighs as much as many that it must refuse."""
    action = shield.recover(twin.inputs(*starts))
    seems = least_margins(shield, twin, starts, action, settings) > 0
    rollouts, steps = varied_rollouts(twin, *starts, settings), _LONG_RUN * settings.horizon
    crashes = follow(shield, rollouts, action, steps, twin.clearances) < HOPELESS
    return (seems.float() - _BROKEN_PROMISE * (seems & crashes)).mean().item()
