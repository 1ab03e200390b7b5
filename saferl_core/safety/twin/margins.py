"""How near an action comes to a limit, if recovery follows it."""

from collections.abc import Callable

import torch
from torch import Tensor

from saferl_core.agent.safety import SafetyModel
from saferl_core.safety.twin.rollouts import Rollouts, random_gain_errors, unseen_actions
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

HOPELESS = -0.05  # a margin at which no worse actuator would change the shield's decision


def least_margins(
    safety: SafetyModel,
    twin: Twin,
    starts: tuple[Tensor, Tensor],
    action: Tensor,
    settings: TwinSettings,
) -> Tensor:
    """[starts, causes], if recovery takes over after `action`, with true and faulty actuators. The
    causes are the twin's margins, and then the terminal set."""
    state, history = starts
    rollouts, half = Rollouts(twin, state, history), settings.horizon // 2
    least, halfway = twin.margins(rollouts.step(action)), rollouts.backup_state()
    for step in range(1, settings.horizon):
        halfway = rollouts.backup_state() if step == half else halfway
        recovered = rollouts.step(safety.recover(rollouts.inputs()))
        least = least.minimum(twin.margins(recovered, twin.backup.reach_beyond_trust))
    terminal = twin.backup.terminal_margin(halfway, rollouts.backup_state())
    least = torch.column_stack([least, terminal])
    # Faulty actuators must respect the limits. Were they held to the trusted region too, which
    # begins smaller than their error, it could never grow.
    safe = (least.amin(1) > HOPELESS).nonzero()[:, 0]
    if len(safe) and (any(settings.gain_errors(1)) or settings.delay):
        safe = safe[torch.arange(twin.whole_members(len(safe)), device=safe.device) % len(safe)]
        errors = random_gain_errors(twin, len(safe), settings)
        oldest = unseen_actions(twin, state[safe]) if settings.delay else None
        for gain in (1 - errors, 1 + errors):
            faulty = Rollouts(twin, state[safe], history[safe], gain, settings.delay, None, oldest)
            found = follow(safety, faulty, action[safe], settings.horizon, twin.clearances)
            ahead = twin.backup.margin_ahead(faulty.backup_state())[:, None]
            limits = found.shape[1]
            least[:, :limits] = lowered(least[:, :limits], safe, found)
            least[:, -1:] = lowered(least[:, -1:], safe, ahead)
    return least


def lowered(margins: Tensor, rows: Tensor, found: Tensor) -> Tensor:
    """`margins`, where row `rows[i]` is at most `found[i]`. A row may be named several times."""
    # With an expanded index, torch 2.13 writes to the wrong rows from 16 columns on.
    index = rows[:, None].expand_as(found).contiguous()
    return margins.contiguous().scatter_reduce(0, index, found, "amin")


def follow(
    safety: SafetyModel,
    rollouts: Rollouts,
    action: Tensor,
    steps: int,
    margins: Callable[[Tensor], Tensor],
) -> Tensor:
    """Each roll-out's least margins over `steps`, of which all but the first are recovery's."""
    least = margins(rollouts.step(action))
    for _ in range(steps - 1):
        least = least.minimum(margins(rollouts.step(safety.recover(rollouts.inputs()))))
    return least
