"""SAC's batches. Gathering and encoding cost little more for many rows than for few, so those of
several updates are made at once."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from saferl_core.agent.agent import Pilot
from saferl_core.learners.experience import Experience
from saferl_core.learners.sac.settings import SacSettings
from saferl_core.maths.returns import n_step_return

_TOGETHER = 8  # batches; the policy that picks their next actions hardly moves meanwhile


class SacBatch(NamedTuple):
    """A row is a step, and the state s' that lies n steps after it."""

    obs: Tensor
    features: Tensor
    action: Tensor
    reward: Tensor  # Σ γᵏ r over those steps [batch, 1]
    cost: Tensor  # the same of cost
    discount: Tensor  # γⁿ, or 0 after a termination [batch, 1]
    next_features: Tensor
    next_action: Tensor
    next_log_prob: Tensor  # [batch, 1]


def batches(
    experience: Experience, pilot: Pilot, settings: SacSettings, count: int
) -> Iterator[SacBatch]:
    for done in range(0, count, _TOGETHER):
        yield from reversed(_draw(experience, pilot, settings, min(_TOGETHER, count - done)))


@torch.no_grad()
def _draw(
    experience: Experience, pilot: Pilot, settings: SacSettings, count: int
) -> list[SacBatch]:
    rows = experience.replay.draw(count * settings.batch_size)
    window, valid = experience.replay.windows(rows, settings.n_step)
    first, last = experience.batch(rows), experience.batch(window[:, -1])
    ends = last.column("terminated")
    rewards = experience.rewards(window.ravel()).view(window.shape)
    costs = experience.batch(window.ravel()).column("cost").view(window.shape)
    sums, discount = n_step_return(torch.stack([rewards, costs]), valid, ends, experience.discount)
    next_features = pilot.encoder.forward(last.next_obs)
    next_action, next_log_prob = pilot.policy.differentiable(pilot.policy.forward(next_features))
    whole = SacBatch(
        obs=first.obs,
        features=pilot.encoder.forward(first.obs),
        action=first.actions(experience.trains_on),
        reward=sums[0, :, None],
        cost=sums[1, :, None],
        discount=discount[:, None],
        next_features=next_features,
        next_action=next_action,
        next_log_prob=next_log_prob[:, None],
    )
    return list(map(SacBatch._make, zip(*(column.chunk(count) for column in whole), strict=True)))
