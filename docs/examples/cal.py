"""CAL (Wu et al., 2024): SAC with an upper confidence bound on the cost's value, and an augmented
Lagrangian. Use it with `method: sac` and `online.learner: cal:Cal`."""

import torch

from saferl_core.api import Ensemble, Sac


def _mlp(inputs, width):
    layers = [torch.nn.Linear(inputs, width), torch.nn.ReLU(), torch.nn.Linear(width, width)]
    return torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(width, 1))


class Cal(Sac):
    keys = {"members": 4, "k": 0.5, "c": 10.0, "rate": 5e-4}
    capturable = True

    def __init__(self, *given):
        super().__init__(*given)
        features, actions, discount, cost_limit, steps = self.problem
        ensemble = Ensemble([_mlp(features + actions, 64) for _ in range(self.members)])
        self.costs = self.trainer.add("costs", ensemble, self.cost_loss, 3e-3, polyak=0.02)
        self.bound = cost_limit / steps / (1 - discount)  # the limit, as a discounted value
        self.lam = torch.zeros((), device=self.trainer.device)

    def cost_loss(self, batch):
        later = self.trainer.target(self.costs)(batch.next_features, batch.next_action)
        targets = batch.cost + batch.discount * later
        return (self.costs(batch.features, batch.action) - targets).square()

    def upper_bound(self, features, action):
        values = self.costs(features, action)[..., 0]
        return values.mean(0) + self.k * values.std(0)

    def actor_loss(self, batch, action, log_prob):
        cost = self.upper_bound(batch.features, action)
        excess = cost.detach().mean() - self.bound
        weight = (self.lam + self.c * excess).relu()
        self.lam.copy_((self.lam + self.rate * excess).relu())
        self.note(lam=self.lam, weight=weight)
        return super().actor_loss(batch, action, log_prob) + weight * cost
