"""SAC's batches. Gathering and encoding cost little more for many rows than for few, so those of
several updates are made at once."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from saferl_core.agent.agent import Pilot
from saferl_core.learners.experience import Experience, Memory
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
        memories = [experience.memory() for _ in range(min(_TOGETHER, count - done))]
        drawn = {
            memory: _draw(experience, memory, pilot, settings, times)
            for memory, times in Counter(memories).items()
        }
        yield from (drawn[memory].pop() for memory in memories)


@torch.no_grad()
def _draw(
    experience: Experience, memory: Memory, pilot: Pilot, settings: SacSettings, count: int
) -> list[SacBatch]:
    rows = memory.replay.draw(count * settings.batch_size)
    window, valid = memory.replay.windows(
        rows, settings.n_step, set_points := experience.set_points
    )
    first, last = experience.batch(rows, memory), experience.batch(window[:, -1], memory)
    ends = last.column("terminated")
    rewards = experience.rewards(window.ravel(), memory).view(window.shape)
    costs = experience.batch(window.ravel(), memory).column("cost").view(window.shape)
    sums, discount = n_step_return(torch.stack([rewards, costs]), valid, ends, experience.discount)
    if set_points:  # no action causes their jumps, whose noise would drown what actions do cause
        last.next_obs[:, set_points] = first.obs[:, set_points]
    next_features = pilot.encoder.forward(last.next_obs)
    next_action, next_log_prob = pilot.policy.differentiable(pilot.policy.forward(next_features))
    whole = SacBatch(
        obs=first.obs,
        features=pilot.encoder.forward(first.obs),
        action=first.actions(memory.trains_on),
        reward=sums[0, :, None],
        cost=sums[1, :, None],
        discount=discount[:, None],
        next_features=next_features,
        next_action=next_action,
        next_log_prob=next_log_prob[:, None],
    )
    return list(map(SacBatch._make, zip(*(column.chunk(count) for column in whole), strict=True)))
