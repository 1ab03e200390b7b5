"""What a step does: ridge regression, and a small network on what that leaves over."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from saferl_core.nn.descent import Descent, cosine_pace
from saferl_core.nn.networks import NetworkSpec, Perceptron

_NETWORK = NetworkSpec(width=32, depth=2, activation="tanh")
_RIDGE, _BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 1e-6, 128, 2e-2, 1e-2
_MAX_ROWS = 30_000


def spread_of(rows: Tensor) -> Tensor:
    """Each column's deviation, or 1 where it never changes."""
    deviation = rows.std(0, correction=0)
    return torch.where(deviation > 1e-6 * rows.abs().amax(0), deviation, 1.0)


def ridge(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Weights [..., inputs + 1, outputs] for standardised inputs. The last row is the bias."""
    x = functional.pad(inputs.double(), (0, 1), value=1.0)
    penalty = _RIDGE * x.shape[-2] * torch.eye(x.shape[-1], device=x.device)
    return torch.as_tensor(torch.linalg.solve(x.mT @ x + penalty, x.mT @ outputs.double())).float()


def unexplained(inputs: Tensor, outputs: Tensor) -> Tensor:
    """The deviation of each output that no linear function of the inputs accounts for."""
    x = (inputs - inputs.mean(0)) / spread_of(inputs)
    weights = ridge(x, outputs)
    return (outputs - x @ weights[:-1] - weights[-1]).std(0, correction=0)


class Dynamics(nn.Module):
    """Gradients pass through the linear part alone.

    A network is never asked about inputs beyond the data. Its part stays as it is at the edge, or
    with `keeps_slope` goes on at the slope that it has just inside: a runaway does not level off.
    """

    centre: Tensor
    spread: Tensor
    known: Tensor  # the standardised inputs' lowest and highest values
    linear: Tensor
    gain: Tensor  # of each output's network part: 0 if it did not help
    scale: Tensor  # each output's deviation
    error: Tensor  # on rows that a member never saw
    linear_error: Tensor

    def __init__(self, inputs: int, outputs: int, members: int, keeps_slope: bool) -> None:
        super().__init__()
        self.members, self.net = members, Perceptron(inputs, outputs, _NETWORK, members)
        self._keeps_slope = keeps_slope
        shapes = {"known": (2, inputs), "linear": (members, inputs + 1, outputs)}
        shapes |= dict.fromkeys(("centre", "spread"), (1, inputs))
        shapes |= dict.fromkeys(("gain", "scale", "error", "linear_error"), (1, outputs))
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    def forward(self, inputs: Tensor, noise: float = 1.0) -> Tensor:
        """The rows are shared out among the members in equal runs, so their number must divide."""
        x = ((inputs - self.centre) / self.spread).unflatten(0, (self.members, -1))
        with torch.no_grad():
            rest = self.net.forward(edge := x.clamp(*self.known))
            if self._keeps_slope:
                rest = 2 * rest - self.net.forward((2 * edge - x).clamp(*self.known))
            rest = self.gain * rest
            rest.addcmul_(self.error, torch.randn(rest.shape, device=x.device), value=noise)
        return torch.baddbmm(rest + self.linear[:, -1:], x, self.linear[:, :-1]).flatten(0, 1)

    @property
    def relative_error(self) -> Tensor:
        return (self.error / self.scale)[0]

    @torch.no_grad()
    def bend_along(self, inputs: Tensor) -> Tensor:
        """For each input, the most that an output's slope along it varies over these rows, as a
        share of that output's spread."""
        x, nudge = (inputs - self.centre) / self.spread, 0.25
        slopes = [
            (self.net.forward(x + step) - self.net.forward(x - step)).mean(0) / (2 * nudge)
            for step in nudge * torch.eye(x.shape[1], device=x.device)
        ]
        return (torch.stack(slopes).std(1) * self.gain / self.scale).amax(1)

    def fit(self, inputs: Tensor, outputs: Tensor, updates: int) -> None:
        some = torch.randperm(len(inputs))[:_MAX_ROWS]
        inputs, outputs = inputs[some], outputs[some]
        self.centre[:], self.spread[:] = inputs.mean(0), spread_of(inputs)
        x, self.scale[:] = (inputs - self.centre) / self.spread, spread_of(outputs)
        self.known[:] = torch.stack(x.aminmax(dim=0))

        bags = torch.randint(len(x), (self.members, len(x)), device=x.device)
        held_out = torch.ones_like(bags, dtype=torch.bool).scatter_(1, bags, False)
        self.linear[:] = ridge(x[bags], outputs[bags])
        left_over = outputs - x @ self.linear[:, :-1] - self.linear[:, -1:]
        size = left_over[held_out].square().mean(0).sqrt().clamp(min=1e-12)
        self._fit_networks(x, left_over / size, bags, updates)

        with torch.no_grad():
            guess, truth = self.net.forward(x)[held_out] * size, left_over[held_out]
        helps = ((guess * truth).sum(0) / guess.square().sum(0).clamp(min=1e-30)).clamp(0, 1)
        self.gain[:], self.linear_error[:] = helps * size, size
        self.error[:] = (truth - helps * guess).square().mean(0).sqrt()

    def _fit_networks(self, x: Tensor, targets: Tensor, bags: Tensor, updates: int) -> None:
        # From new weights: the old ones have seen the rows that are now held out.
        fresh = Perceptron(x.shape[1], targets.shape[2], _NETWORK, self.members)
        self.net.load_state_dict(fresh.state_dict())
        descent = Descent("dynamics", self.net.parameters(), _LEARNING_RATE, decay=_WEIGHT_DECAY)
        member = torch.arange(self.members, device=x.device).unsqueeze(1)
        for update in range(updates):
            rows = bags[:, torch.randint(len(x), (_BATCH,))]
            loss = functional.smooth_l1_loss(self.net.forward(x[rows]), targets[member, rows])
            descent.minimise(loss, cosine_pace(update / updates))
