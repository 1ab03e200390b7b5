"""Learning a shield in the twin: recovery by gradient through it, and the critic by regression."""

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.nn.critics import QuantileCritic
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.objectives import CriticFit
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.twin.twin import Twin

SAFEST = 0.7  # risk is this less the margin, within 0 and 1
_BARRIER, _SHARPNESS, _UNREST, _SATURATION = 0.2, 10.0, 0.2, 1e-3
_ROLLOUTS, _CHUNK, _FIRST_HORIZON = 128, 2048, 8
_LEAN = 0.9  # the weight of an error towards "safe"


def fit_recovery(
    model: SafetyModel, twin: Twin, horizon: int, updates: int, new: bool
) -> Diagnostics:
    """Minimise E log(0.05 + mean cost), so that hopeless starts do not drown the others."""
    assert model.recovery is not None
    rate = 1e-2 if new else 5e-3
    descent = Descent("recovery", model.recovery.parameters(), rate, betas=(0.7, 0.95), clip=1.0)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        grown = min(1.0, 3 * update / updates) if new else 1.0
        steps = min(horizon, round(_FIRST_HORIZON + grown * (horizon - _FIRST_HORIZON)))
        state = starts = twin.starts(_whole_members(twin, _ROLLOUTS))
        states, logits = [], []
        for _ in range(steps):
            logits.append(model.recovery.forward(model.encoder.forward(twin.observe(state))))
            states.append(state := twin.step(state, logits[-1].tanh()))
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
    model: SafetyModel, twin: Twin, horizon: int, rows: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, a random action, and the least margin if recovery takes over after it."""
    chunks = []
    for start in range(0, rows, _CHUNK):
        state = starts = twin.starts(_whole_members(twin, min(_CHUNK, rows - start)))
        action = (1.2 * twin.codec.uniform(len(state))).clamp(-1, 1)  # agents favour the bounds
        state = twin.step(state, action)
        least = twin.margins(state).amin(1)
        for _ in range(horizon - 1):
            state = twin.step(state, model.recover(twin.observe(state)))
            least = least.minimum(twin.margins(state).amin(1))
        twin.remember(starts[least > 0][: _CHUNK // 4])
        chunks.append((model.encoder.forward(twin.observe(starts)), action, least))
    features, action, least = map(torch.cat, zip(*chunks, strict=True))
    return features, action, least


def fit_critic(
    model: SafetyModel, twin: Twin, settings: CriticSettings, updates: int, caution: float
) -> Diagnostics:
    """There is no bootstrapping: each label is a whole imagined recovery."""
    features, action, least = imagine(
        model, twin, settings.twin.horizon, settings.twin.imagined_rows
    )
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
