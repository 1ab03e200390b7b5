"""How near an action comes to a limit, if recovery follows it."""

from collections.abc import Callable

import torch
from torch import Tensor

from saferl_core.agent.safety import SafetyModel
from saferl_core.safety.twin.rollouts import (
    Rollouts,
)
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

HOPELESS = -0.05  # a margin at which no worse actuator would change the shield's decision


def least_margins(
    shield: SafetyModel,
    twin: Twin,
    starts: tuple[Tensor, Tensor],
    action: Tensor,
    settings: TwinSettings,
) -> Tensor:
    """For each start, if recovery takes over after `action`, with true and faulty actuators."""
    state, history = starts
    rollouts, half = Rollouts(twin, state, history), settings.horizon // 2
    least = follow(shield, rollouts, action, half, twin.margins)
    halfway, action_then = rollouts.regulated_state(), shield.recover(rollouts.inputs())
    least = least.minimum(
        follow(shield, rollouts, action_then, settings.horizon - half, twin.margins)
    )
    least = least.minimum(twin.terminal_margin(halfway, rollouts.regulated_state()))
    # Faulty actuators must respect the limits. Were they held to the trusted region too, which
    # begins smaller than their error, it could never grow.
    safe = (least > HOPELESS).nonzero()[:, 0]
    if len(safe) and (settings.tolerance or settings.delay):
        safe = safe[torch.arange(twin.whole_members(len(safe)), device=safe.device) % len(safe)]
        for gain in (1 - settings.tolerance, 1 + settings.tolerance):
            faulty = Rollouts(twin, state[safe], history[safe], gain, settings.delay)
            found = follow(shield, faulty, action[safe], settings.horizon, twin.clearances)
            if twin.regulator is not None and twin.regulator.stabilises:
                found = found.minimum(twin.regulator.margin_ahead(faulty.regulated_state()))
            least.scatter_reduce_(0, safe, found, "amin")
    return least


def follow(
    shield: SafetyModel,
    rollouts: Rollouts,
    action: Tensor,
    steps: int,
    margins: Callable[[Tensor], Tensor],
) -> Tensor:
    """Each roll-out's least margin over `steps`, of which all but the first are recovery's."""
    least = margins(rollouts.step(action))
    for _ in range(steps - 1):
        least = least.minimum(margins(rollouts.step(shield.recover(rollouts.inputs()))))
    return least.amin(1)
