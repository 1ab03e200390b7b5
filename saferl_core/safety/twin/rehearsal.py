"""Learning a shield in the twin: recovery by gradient through it, and the critic by regression."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.nn.critics import QuantileCritic
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.objectives import CriticFit
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.twin.rollouts import (
    Rollouts,
    inputs,
    random_actions,
    random_delays,
    random_history,
    varied_rollouts,
)
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

SAFEST = 0.7  # risk is this less the margin, within 0 and 1
_BARRIER, _SHARPNESS, _UNREST, _SATURATION = 0.2, 10.0, 0.2, 1e-3
_ROLLOUTS, _CHUNK, _FIRST_HORIZON = 128, 2048, 8
_HOPELESS = -0.05  # a margin at which no worse actuator would change the shield's decision
_LEAN = 0.9  # the weight of an error towards "safe"


def fit_recovery(
    model: SafetyModel, twin: Twin, settings: TwinSettings, updates: int, new: bool
) -> Diagnostics:
    """Minimise E log(0.05 + mean cost), so that hopeless starts do not drown the others."""
    assert model.recovery is not None
    horizon, rate = settings.horizon, 1e-2 if new else 5e-3
    descent = Descent("recovery", model.recovery.parameters(), rate, betas=(0.7, 0.95), clip=1.0)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        grown = min(1.0, 3 * update / updates) if new else 1.0
        steps = min(horizon, round(_FIRST_HORIZON + grown * (horizon - _FIRST_HORIZON)))
        starts = twin.starts(_whole_members(twin, _ROLLOUTS))
        rollouts, states, logits = varied_rollouts(twin, starts, settings), [], []
        for _ in range(steps):
            logits.append(model.recovery.forward(model.encoder.forward(rollouts.inputs())))
            states.append(rollouts.step(logits[-1].tanh()))
        path = torch.cat(states)
        margins = twin.margins(path)
        cost = functional.softplus(_BARRIER - margins, _SHARPNESS).sum(1)
        cost = cost + _UNREST * twin.unrest(path) + _SATURATION * torch.cat(logits).square().sum(1)
        loss = (0.05 + cost.view(steps, -1).mean(0)).log().mean()
        diagnostics = descent.minimise(loss, 1 - update / updates)
        twin.remember(starts[margins.view(steps, len(starts), -1).amin((0, 2)) > 0])
    return diagnostics


@torch.no_grad()
def imagine(
    model: SafetyModel, twin: Twin, settings: TwinSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, a random action, and the least margin if recovery takes over after it."""
    chunks, rows = [], settings.imagined_rows
    for start in range(0, rows, _CHUNK):
        starts = twin.starts(_whole_members(twin, min(_CHUNK, rows - start)))
        action, history = random_actions(twin, len(starts)), random_history(twin, len(starts))
        least = _least(model, Rollouts(twin, starts, history), action, settings, twin.margins)
        twin.remember(starts[least > 0][: _CHUNK // 4])
        # Faulty actuators must respect the limits. Were they held to the trusted region too, which
        # begins smaller than their error, it could never grow.
        safe = (least > _HOPELESS).nonzero()[:, 0]
        if len(safe) and (settings.gain_error or settings.delay):
            safe = safe[torch.arange(_whole_members(twin, len(safe))) % len(safe)]
            for gain in (1 - settings.gain_error, 1 + settings.gain_error):
                sent, delay = [h[safe] for h in history], random_delays(starts[safe], settings)
                faulty = Rollouts(twin, starts[safe], sent, gain, delay)
                found = _least(model, faulty, action[safe], settings, twin.clearances)
                least.scatter_reduce_(0, safe, found, "amin")
        features = model.encoder.forward(inputs(twin, twin.observe(starts), history))
        chunks.append((features, action, least))
    features, action, least = map(torch.cat, zip(*chunks, strict=True))
    return features, action, least


def _least(
    model: SafetyModel,
    rollouts: Rollouts,
    action: Tensor,
    settings: TwinSettings,
    margins: Callable[[Tensor], Tensor],
) -> Tensor:
    least = margins(rollouts.step(action))
    for _ in range(settings.horizon - 1):
        least = least.minimum(margins(rollouts.step(model.recover(rollouts.inputs()))))
    return least.amin(1)


def fit_critic(
    model: SafetyModel, twin: Twin, settings: CriticSettings, updates: int, caution: float
) -> Diagnostics:
    """There is no bootstrapping: each label is a whole imagined recovery."""
    features, action, least = imagine(model, twin, settings.twin)
    risk, critic = (SAFEST + caution - least).clamp(0, 1).unsqueeze(1), model.critic
    quantiles = CriticFit("safety_critic", critic, settings.learning_rate, settings.huber)
    descent = Descent("safety_critic", critic.parameters(), settings.learning_rate)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        rows, pace = torch.randint(len(risk), (settings.batch_size,)), cosine_pace(update / updates)
        if isinstance(critic, QuantileCritic):  # its measure does the leaning
            certain = torch.ones_like(risk[rows])
            diagnostics = quantiles.regress(features[rows], action[rows], risk[rows], certain, pace)
        else:
            logits = critic.embed(features[rows], action[rows])
            diagnostics = descent.minimise(
                _leaning_loss(logits, risk[rows].expand_as(logits)), pace
            )
    return diagnostics | {"imagined_crash_share": (least < 0).float().mean().item()}


def _leaning_loss(logits: Tensor, risk: Tensor) -> Tensor:
    """Its minimum is an expectile, and unlike squared error it can move a saturated sigmoid."""
    weights = torch.where(logits.detach().sigmoid() < risk, _LEAN, 1 - _LEAN)
    return functional.binary_cross_entropy_with_logits(logits, risk, weights)


def _whole_members(twin: Twin, rows: int) -> int:
    return -(-rows // twin.spec.members) * twin.spec.members
