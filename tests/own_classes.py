"""Plug-ins as users write them, some with their mistakes."""

from collections import deque

import torch

from saferl_core.api import Iql, Learner, Penalty, Sac, SafetyCritic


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
