"""State values, learned from TD(λ) returns."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.learners.experience import Experience
from saferl_core.maths.returns import lambda_returns
from saferl_core.nn.networks import MLP, NetworkSpec
from saferl_core.nn.optimizers import Diagnostics, Factor
from saferl_core.nn.trainer import Trainer


class Values:
    """They are learned as an average a step, which is of about the signal's own size."""

    resumable = ("net",)

    def __init__(
        self,
        trainer: Trainer,
        name: str,
        experience: Experience,
        features: int,
        network: NetworkSpec,
        learning_rate: float,
        optimizer: str = "adam",
    ) -> None:
        net = MLP(features, 1, network)
        for weights in net.last.parameters():  # or its first errors would drown the advantages
            weights.data.zero_()
        self.net, self._experience = net.to(experience.compute.device), experience
        self._trainer = trainer
        self._optimizer = trainer.optimizer(name, net.parameters(), learning_rate, optimizer)

    def of(self, features: Tensor) -> Tensor:
        return self.net.forward(features).view(-1)

    def regress(self, features: Tensor, returns: Tensor, lr_factor: float) -> Diagnostics:
        return self._trainer.run(self._update, features, returns, lr_factor)

    def _update(self, features: Tensor, returns: Tensor, lr_factor: Factor) -> None:
        self._optimizer.minimise(functional.mse_loss(self.of(features), returns), lr_factor)

    @torch.no_grad()
    def returns(
        self, rows: np.ndarray, signal: Tensor, next_features: Tensor, trace_decay: float
    ) -> Tensor:
        """Of these rows of the replay, oldest first."""
        replay, discount = self._experience.replay, self._experience.discount
        position = np.full(replay.capacity + 1, -1)  # the spare entry answers for "no successor"
        position[rows] = np.arange(len(rows))
        returns = lambda_returns(
            ((1 - discount) * signal).cpu().numpy(),
            self.of(next_features).cpu().numpy(),
            replay.table.terminated[rows],
            position[replay.successor[rows]],
            discount,
            trace_decay,
        )
        return torch.from_numpy(returns).to(signal.device)
