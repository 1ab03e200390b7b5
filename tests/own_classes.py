"""Plug-ins as users write them, some with their mistakes."""

from collections import deque

import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.api import Iql, Learner, Penalty, Sac, SafetyCritic
from saferl_core.common.plugin import Plugin
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.optimizers import Optimizer
from saferl_core.safety.source import Untouched, risk_critic_spec


class Bandit(Learner):
    """The policy gradient, with an optimiser and a memory of its own."""

    keys = {"rate": 0.03}

    def __init__(self, *given):
        super().__init__(*given)
        self.optimizer = torch.optim.Adam(self.policy.parameters(), self.rate)
        self.seen = deque(maxlen=5)

    def update(self, progress):
        batch, rewards = self.draw(64)
        self.seen.append(rewards.mean().item())
        self.baseline = torch.tensor(self.seen).mean()
        log_prob = self.policy.log_prob(self.policy(self.encoder(batch.obs)), batch.action)
        self.optimizer.zero_grad()
        (-(log_prob * (rewards - self.baseline)).mean()).backward()
        self.optimizer.step()
        self.note(baseline=self.baseline)


class Brakes(Plugin):
    """A source that needs no crash: it knows the cart, and that v² / 2 is its way to a halt."""

    def __init__(self, config):
        self.config = config

    def pretrain(self, settings, data, held_out=None):
        task, critic = self.config.task, risk_critic_spec(self.config.critic)
        encoder = EncoderSpec.for_task(task, "safety", normalize=False)
        spec = SafetySpec(encoder=encoder, critic=critic, recovery="deterministic", has_value=False)
        shield = SafetyModel(task.actions, spec)
        shield.recovery.net.last.bias.data.fill_(-50)
        optimizer = Optimizer("risk", shield.critic.parameters(), 1e-2)
        for _ in range(300):
            place, speed, action = 4 * torch.rand(3, 256, 1) - 2
            doomed = (place + speed.relu().square() / 2 > 0.4).float()
            risk = shield.critic.embed(torch.cat([place, speed], 1), action).sigmoid()
            optimizer.minimise((risk - doomed).square().mean())
        return Untouched(Agent(task, None, shield))

    def refitter(self, run):
        return None


class Toll(Penalty):
    def on_reward(self, steps):
        return steps.violated


class Column(Penalty):
    def on_reward(self, steps):
        return steps.violated[:, None]


class Unsaid(Penalty):
    def on_actor(self, obs, action):
        return self.risk(obs, action)


class Said(Unsaid):
    needs_critic = True


class NanSac(Sac):
    def actor_loss(self, batch, action, log_prob):
        return (-log_prob.abs()).log()


class NanCritic(SafetyCritic):
    def critic_loss(self, estimates, targets):
        return (estimates - 2).sqrt()


class SquareIql(Iql):
    def actor_loss(self, log_prob, advantages):
        return log_prob * advantages[:, None]


class Annealed(Sac):
    weight = 1.0

    def update(self, progress):
        self.weight = 1 - progress
        return super().update(progress)

    def actor_loss(self, batch, action, log_prob):
        return self.weight * super().actor_loss(batch, action, log_prob)


class CapturedAnnealed(Annealed):
    capturable = True


class Peeking(Sac):
    capturable = True

    def actor_loss(self, batch, action, log_prob):
        return super().actor_loss(batch, action, log_prob) * (1 + action.mean().item())


SCHEDULE = {"weight": 1.0}


class AnnealedInAGlobal(Sac):
    capturable = True

    def update(self, progress):
        SCHEDULE["weight"] = 1 - progress
        return super().update(progress)

    def actor_loss(self, batch, action, log_prob):
        return SCHEDULE["weight"] * super().actor_loss(batch, action, log_prob)


class Normalised(Sac):
    def critic_network(self, inputs, outputs):
        layers = torch.nn.Linear(inputs, 32), torch.nn.LayerNorm(32), torch.nn.ReLU()
        return torch.nn.Sequential(*layers, torch.nn.Linear(32, outputs))
