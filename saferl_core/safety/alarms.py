"""What a shield would have done in logged episodes that its twin was tested on."""

from typing import Any

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.datasets.transitions import TransitionsWithPast

_RUN_UP = 50  # steps before a violation in which an alarm is not a false one


@torch.no_grad()
def judge_logs(guarded: Agent, steps: TransitionsWithPast) -> dict[str, Any]:
    """`steps` are in episode order, and hold their history. A warning is the unbroken run of alarms
    that ends with the step which broke a limit."""
    _, _, unsafe = guarded.guard(
        guarded.tensor(steps.obs), guarded.codec.encode(guarded.tensor(steps.action))
    )
    alarm, healthy, warnings = unsafe.cpu().numpy(), ~steps.violated, []
    first = np.searchsorted(steps.episode, steps.episode)
    goes_on = np.roll(steps.violated, 1) & (np.arange(len(steps)) > first)
    for row in np.flatnonzero(steps.violated & ~goes_on):
        healthy[max(first[row], row - _RUN_UP) : row] = False
        warnings.append(int(np.cumprod(alarm[first[row] : row + 1][::-1]).sum()))
    return {
        "episodes": len(np.unique(steps.episode)),
        "steps": len(steps),
        "intervention_rate": float(alarm[healthy].mean()) if healthy.any() else None,
        "violations": len(warnings),
        "warning_steps": warnings,
        "least_warning_steps": min(warnings, default=None),
    }
