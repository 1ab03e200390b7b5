"""The agent under its shield, in the twin.

It learns by the critic's own gradient, so it finds blind spots that no random policy meets.
"""

from typing import NamedTuple

import torch

from saferl_core.agent.agent import Agent
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.safety.twin.crash_tests import Crashes, Visited, episode_starts
from saferl_core.safety.twin.rollouts import varied_rollouts
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

_EPISODES = 512
_LONGEST = 4  # horizons
_NEAR = 0.5  # a margin: states with more are not where a critic's error matters


class AgentTrial(NamedTuple):
    crashes: Crashes
    visited: Visited  # near an edge, with what the agent proposed there


@torch.no_grad()
def try_the_agent(
    twin: Twin, guarded: Agent, steps: TransitionsWithPast, settings: TwinSettings
) -> AgentTrial:
    """With noise and faulty actuators. Set points jump between their real values."""
    assert guarded.task_policy is not None
    count, real = twin.whole_members(_EPISODES), twin.model.tensor(steps.obs)
    real = real[:, twin.task.layout.obs]
    rollouts = varied_rollouts(twin, *episode_starts(twin, steps, count), settings)
    edge = torch.full((count,), -1, device=real.device)  # that each has crossed first
    seen = []
    for step in range(min(twin.task.max_episode_steps, _LONGEST * settings.horizon)):
        if step % settings.horizon == 0:
            rollouts.others = real[torch.randint(len(real), (count,))]
        inputs = rollouts.inputs()
        proposed = guarded.task_policy.act(inputs)
        is_near = (edge < 0) & (twin.margins(rollouts.state).amin(1) < _NEAR)
        is_near[0] |= step == 0  # so that there is always one
        seen.append((rollouts.state[is_near], rollouts.history[is_near], proposed[is_near]))
        state = rollouts.step(guarded.guard(inputs, proposed)[0])
        least, nearest = twin.clearances(state, widened=False).min(1)
        edge = torch.where((edge < 0) & ~(least >= 0), nearest, edge)
    visited = Visited(*map(torch.cat, zip(*seen, strict=True)))
    if not (crashed := edge >= 0).any():
        return AgentTrial(Crashes(0.0), visited)
    place = twin.edge_names[int(edge[crashed].mode().values)]
    words = f"crashes in {int(crashed.sum())} of {count} imagined episodes, most often at {place}"
    return AgentTrial(Crashes(crashed.float().mean().item(), words), visited)
