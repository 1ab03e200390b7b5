"""State values, learned from TD(λ) returns."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.learners.experience import Experience
from saferl_core.maths.returns import lambda_returns
from saferl_core.nn.descent import Descent, Diagnostics
from saferl_core.nn.networks import NetworkSpec, Perceptron


class Values:
    """They are learned as an average a step, which is of about the signal's own size."""

    resumable = ("net", "_descent")

    def __init__(
        self,
        name: str,
        experience: Experience,
        features: int,
        network: NetworkSpec,
        learning_rate: float,
        optimizer: str = "adam",
    ) -> None:
        net = Perceptron(features, 1, network)
        for weights in net.last.parameters():  # or its first errors would drown the advantages
            weights.data.zero_()
        self.net, self._experience = net.to(experience.hardware.device), experience
        self._descent = Descent(name, net.parameters(), learning_rate, optimizer)

    def of(self, features: Tensor) -> Tensor:
        return self.net.forward(features).view(-1)

    def regress(self, features: Tensor, returns: Tensor, pace: float) -> Diagnostics:
        return self._descent.minimise(functional.mse_loss(self.of(features), returns), pace)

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
