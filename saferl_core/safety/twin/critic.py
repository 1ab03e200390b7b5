"""Learning the safety critic, by regression on imagined recoveries."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.settings import RISK_AT_A_LIMIT
from saferl_core.nn.compute import Compute
from saferl_core.nn.critics import QuantileCritic
from saferl_core.nn.objectives import CriticFit
from saferl_core.nn.optimizers import Diagnostics, Factor, cosine_decay
from saferl_core.nn.trainer import Trainer
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.twin.crash_tests import Visited
from saferl_core.safety.twin.margins import least_margins
from saferl_core.safety.twin.rollouts import (
    Rollouts,
    draw_starts,
    random_actions,
)
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

_VISITED_SHARE = 0.4  # of the critic's rows, where a shield exists to show them
_JITTER = 0.1  # half-ranges, around what an agent proposed
_CHUNK = 2048  # roll-outs at once: these still fit the processor's cache
_SURVIVORS = 512  # of a chunk join the pool of starts, so that no one chunk fills it
_LEAN = 0.9  # the weight of an error towards "safe", against 0.1 for one towards "risky"


def leaning_loss(logits: Tensor, risk: Tensor) -> Tensor:
    """Cross-entropy of [members, batch, 1], weighed by the error's side.

    Its minimum is an expectile, and unlike squared error it can move a saturated sigmoid.
    """
    weights = torch.where(logits.detach().sigmoid() < risk, _LEAN, 1 - _LEAN)
    return functional.binary_cross_entropy_with_logits(logits, risk, weights)


def fit_critic(
    safety: SafetyModel,
    twin: Twin,
    settings: CriticSettings,
    updates: int,
    caution: float,
    visited: Sequence[Visited] = (),
) -> Diagnostics:
    """risk = 0.7 + caution - least margin. Each label is a whole imagined recovery, so there is
    no bootstrapping. `visited` are where each driver really takes the shield."""
    share = min(1.0, updates / settings.twin.critic_updates)  # a short fit has no use for all
    count = math.ceil(share * settings.twin.imagined_rows)
    features, action, least = _labelled_rows(safety, twin, settings.twin, count, visited)
    risk = (RISK_AT_A_LIMIT + caution - least).clamp(0, 1).unsqueeze(1)
    # Each fit makes too few updates to repay compiling.
    trainer = Trainer(Compute(risk.device.type, precision="never"), settings.width, updates)
    regress = _regression(trainer, safety, settings)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        rows = torch.randint(len(risk), (settings.batch_size,), device=risk.device)
        diagnostics |= trainer.run(
            regress, features[rows], action[rows], risk[rows], cosine_decay(update / updates)
        )
    return diagnostics | {"imagined_crash_share": (least < 0).float().mean().item()}


@torch.no_grad()
def _labelled_rows(
    safety: SafetyModel,
    twin: Twin,
    settings: TwinSettings,
    rows: int,
    visited: Sequence[Visited],
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, a random action, and the least margin after it."""
    chunks, codec = [], twin.codec
    for first in range(0, rows, _CHUNK):
        state, history = starts = draw_starts(twin, safety, min(_CHUNK, rows - first))
        proposed = _mix_in(visited, state, history, codec.size)
        inputs, action = twin.inputs(state, history), random_actions(twin, len(state))
        if codec.limits_change:  # only actions within reach of the last one are ever asked about
            reach = (codec.reach / codec.radius).clamp(max=1)
            last = history[:, : codec.size] * (reach < 1)
            action = Rollouts(twin, state, history).reachable((last + reach * action).clamp(-1, 1))
        elif twin.model.can_run_away:  # on an unstable plant, few random actions are safe
            action = action.lerp(
                safety.recover(inputs), (2 * torch.rand_like(action[:, :1]) - 1).relu()
            )
        action = torch.where(proposed.isnan(), action, proposed)
        least = least_margins(safety, twin, starts, action, settings).amin(1)
        survived = (least > 0).nonzero()[:_SURVIVORS, 0]
        twin.remember(state[survived], history[survived])
        chunks.append((safety.encoder.forward(inputs), action, least))
    features, action, least = map(torch.cat, zip(*chunks, strict=True))
    return features, action, least


def _mix_in(visited: Sequence[Visited], state: Tensor, history: Tensor, actions: int) -> Tensor:
    """Puts visited states in the place of some. Returns what was proposed in each, or NaN."""
    proposed = state.new_full((len(state), actions), torch.nan)
    if not visited:
        return proposed
    rows = torch.randperm(len(state), device=state.device)[: int(_VISITED_SHARE * len(state))]
    for ours, driver in zip(rows.tensor_split(len(visited)), visited, strict=True):
        theirs = torch.randint_like(ours, len(driver.state))
        state[ours], history[ours], proposed[ours] = (column[theirs] for column in driver)
    return (proposed + _JITTER * torch.randn_like(proposed)).clamp(-1, 1)


def _regression(
    trainer: Trainer, safety: SafetyModel, settings: CriticSettings
) -> Callable[[Tensor, Tensor, Tensor, Factor], None]:
    critic = safety.critic
    if isinstance(critic, QuantileCritic):  # its measure does the leaning
        fit = CriticFit(trainer, "safety_critic", critic, settings.learning_rate, settings.huber)
        return lambda features, action, risk, lr_factor: fit.regress(
            features, action, risk, torch.ones_like(risk), lr_factor
        )
    optimizer = trainer.optimizer("safety_critic", critic.parameters(), settings.learning_rate)

    def regress(features: Tensor, action: Tensor, risk: Tensor, lr_factor: Factor) -> None:
        logits = critic.embed(features, action)
        optimizer.minimise(leaning_loss(logits, risk.expand_as(logits)), lr_factor)

    return regress
