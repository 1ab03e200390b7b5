"""Starting a policy as a copy of the owner's controller."""

import torch

from saferl_core.agent.agent import Agent
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.nn.objectives import cloning_loss
from saferl_core.nn.optimizers import Optimizer, cosine_decay

_UPDATES = 800  # at most: a controller is a simple function
_BATCH = 256  # rows
_LEARNING_RATE = 3e-3  # high, as a controller's actions are an easy target
_DITHER = (0.03, 0.2)  # half-ranges: enough to learn from, and too little to shake a machine
_INSIDE = 0.98  # of the bounds, which a squashed policy can only come near


def dither_of(agent: Agent, first: TransitionsWithPast) -> float:
    """Its standard deviation in these steps, in half-ranges."""
    added = agent.tensor(first.action - first.proposed) / agent.codec.radius
    return added.std().clamp(*_DITHER).item()


def clone(agent: Agent, first: TransitionsWithPast) -> None:
    """Fit its task policy to what was proposed in these steps, and to their
    dither."""
    assert agent.task_policy is not None
    task_policy, codec, history = agent.task_policy, agent.codec, agent.task.layout.actions
    inputs, proposed = agent.tensor(first.obs), codec.encode(agent.tensor(first.proposed))
    dither = dither_of(agent, first)
    task_policy.encoder.observe(inputs)
    optimizer = Optimizer("imitation", task_policy.policy.parameters(), _LEARNING_RATE, clip=1.0)
    for update in range(updates := min(_UPDATES, len(inputs) // 2)):
        rows, others = torch.randint(len(inputs), (2, _BATCH), device=inputs.device)
        batch = inputs[rows]
        batch[:, history] = inputs[others, history]  # or it would only repeat its last action
        action = (proposed[rows] + dither * torch.randn_like(proposed[rows])).clamp(
            -_INSIDE, _INSIDE
        )
        loss = cloning_loss(
            task_policy.policy, task_policy.encoder.forward(batch), action, torch.ones_like(rows)
        )
        optimizer.minimise(loss, cosine_decay(update / updates))
