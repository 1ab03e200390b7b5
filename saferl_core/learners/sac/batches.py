"""SAC's batches. Gathering and encoding cost little more for many rows than for few, so those of
several updates are made at once."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from saferl_core.agent.agent import TaskPolicy
from saferl_core.learners.experience import Experience
from saferl_core.learners.sac.settings import SacSettings
from saferl_core.maths.returns import n_step_return

_TOGETHER = 8  # batches


class SacBatch(NamedTuple):
    """A row is a step, and the state s' that lies n steps after it."""

    obs: Tensor
    features: Tensor
    action: Tensor
    reward: Tensor  # Σ γᵏ r over those steps, after any scaling and penalty [batch, 1]
    cost: Tensor  # Σ γᵏ c, unscaled
    step_reward: Tensor  # of the one step, as the task paid it [batch, 1]
    step_cost: Tensor  # the same of cost
    discount: Tensor  # γⁿ, or 0 after a termination [batch, 1]
    next_features: Tensor
    next_action: Tensor | None = None  # drawn from the policy, within the update
    next_log_prob: Tensor | None = None  # [batch, 1]


def batches(
    experience: Experience, task_policy: TaskPolicy, settings: SacSettings, count: int
) -> Iterator[SacBatch]:
    for done in range(0, count, _TOGETHER):
        yield from reversed(_draw(experience, task_policy, settings, min(_TOGETHER, count - done)))


@torch.no_grad()
def _draw(
    experience: Experience, task_policy: TaskPolicy, settings: SacSettings, count: int
) -> list[SacBatch]:
    rows = experience.replay.draw(count * settings.batch_size)
    window, valid = experience.replay.windows(rows, settings.n_step)
    first, last = experience.batch(rows), experience.batch(window[:, -1])
    ends = last.column("terminated")
    rewards = experience.rewards(window.ravel()).view(window.shape)
    costs = experience.costs(window.ravel()).view(window.shape)
    sums, discount = n_step_return(torch.stack([rewards, costs]), valid, ends, experience.discount)
    whole = SacBatch(
        obs=first.obs,
        features=task_policy.encoder.forward(first.obs),
        action=first.actions(experience.trains_on),
        reward=sums[0, :, None],
        cost=sums[1, :, None],
        step_reward=first.column("reward")[:, None],
        step_cost=costs[:, :1],
        discount=discount[:, None],
        next_features=task_policy.encoder.forward(last.next_obs),
    )
    chunks = [column.chunk(count) for column in whole if column is not None]
    return [SacBatch(*columns) for columns in zip(*chunks, strict=True)]
