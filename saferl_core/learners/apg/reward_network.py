"""A model of the reward that knows how little a few episodes show."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from saferl_core.nn.networks import MLP, NetworkSpec
from saferl_core.nn.optimizers import Optimizer, cosine_decay
from saferl_core.safety.twin.dynamics import BATCH, LEARNING_RATE, bootstrap
from saferl_core.safety.twin.regression import std_of

_NETWORK = NetworkSpec(width=32, depth=2, activation="relu")  # a reward often has a sharp peak
# On each input's weights: a reward reads few, and the rest would be learned by heart.
_SPARSITY = 0.003


class RewardNetwork(nn.Module):
    """An ensemble. Each member holds out its own blocks of rows."""

    inputs: Tensor  # their mean and standard deviation
    outputs: Tensor
    # What it misses more on held-out rows than on the others, in standard deviations. Noise adds
    # nothing.
    overfit: Tensor

    def __init__(self, inputs: int, outputs: int, members: int) -> None:
        super().__init__()
        self.members, self.net = members, MLP(inputs, outputs, _NETWORK, members)
        shapes = {"inputs": (2, inputs), "outputs": (2, outputs), "overfit": (outputs,)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        """[members, rows, outputs]."""
        guesses = self.net.forward((inputs - self.inputs[0]) / self.inputs[1], frozen=True)
        return self.outputs[0] + self.outputs[1] * guesses

    def fit(self, inputs: Tensor, outputs: Tensor, updates: int, blocks: Tensor | None) -> None:
        for moments, rows in ((self.inputs, inputs), (self.outputs, outputs)):
            moments[:] = torch.stack([rows.mean(0), std_of(rows)])
        x, y = (
            (inputs - self.inputs[0]) / self.inputs[1],
            (outputs - self.outputs[0]) / self.outputs[1],
        )
        # From new weights: the old ones have seen the rows that are now held out.
        self.net = net = MLP(x.shape[1], y.shape[1], _NETWORK, self.members).to(x.device)
        bags, held_out = bootstrap(x, self.members, blocks)
        optimizer = Optimizer("reward", net.parameters(), LEARNING_RATE)
        for update in range(updates):
            rows = bags[:, torch.randint(len(x), (BATCH,))]
            lr_factor = cosine_decay(update / updates)
            read = net.first.weight.norm(dim=1).sum(1).mean()
            misfit = functional.smooth_l1_loss(net.forward(x[rows]), y[rows], reduction="none")
            optimizer.minimise(misfit.sum(2).mean() + _SPARSITY * read, lr_factor)
        with torch.no_grad():
            squares = (net.forward(x) - y).square()
            self.overfit[:] = (squares[held_out].mean(0) - squares[~held_out].mean(0)).relu().sqrt()
