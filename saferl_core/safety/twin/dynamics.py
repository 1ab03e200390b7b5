"""What a step does: ridge regressions with a few products, and networks on what is left over."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from saferl_core.nn.networks import MLP, NetworkSpec
from saferl_core.nn.optimizers import Optimizer, cosine_decay
from saferl_core.safety.twin.products import PRODUCTS, choose_products
from saferl_core.safety.twin.regression import ridge, std_of

_NETWORK = NetworkSpec(width=32, depth=2, activation="tanh")  # a shield takes millions of its steps
BATCH = 128  # rows for each member
LEARNING_RATE = 2e-2  # high, as a fit has only about a thousand updates
_WEIGHT_DECAY = 1e-2  # keeps a network smooth between sparse rows
_SHARP_ROWS = 5000  # at least, or a sharp fit would learn them by heart
_SHARP_BATCH = 512  # one row in a hundred shows a corner, and a batch without any rounds it off
_MAX_ROWS = 30_000  # more make a fit slower, and no better at this size
_JUMPS = 4096  # real errors that are kept, so that even a rare jump is among them
_NUDGE = 0.25  # standard deviations of an input, over which a gradient is measured


def bootstrap(x: Tensor, members: int, blocks: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each member's rows, and which rows it never sees. Both are [members, rows]."""
    if blocks is None:
        bags = torch.randint(len(x), (members, len(x)), device=x.device)
        return bags, torch.ones_like(bags, dtype=torch.bool).scatter_(1, bags, False)
    names, block = blocks.unique(return_inverse=True)
    owner = torch.randperm(len(names), device=x.device)[block] % members
    held_out = owner == torch.arange(members, device=x.device).unsqueeze(1)
    return torch.multinomial((~held_out).float(), len(x), replacement=True), held_out


class Dynamics(nn.Module):
    """y = W x + V products(x) + network(x) + noise, for each member.

    A network is never asked about inputs beyond the data. In a model that `bends`, its part goes on
    at the gradient that it has just inside, as a runaway does not level off. Any other has no
    products, its network's part stays as it is at the edge, and gradients pass through W alone.

    With `sharp`, ample data is fitted by SOAP, which finds the corners of an actuator that
    saturates where Adam leaves them round. The `exogenous` outputs follow from the `outside` inputs
    alone. Their noise is drawn from their real errors, and that of the others from a Gaussian.
    """

    input_mean: Tensor
    input_std: Tensor
    known: Tensor  # the standardised inputs' lowest and highest values
    linear: Tensor
    factors: Tensor  # x times each of these two gives the factors of all products
    product_weights: Tensor
    network_weight: Tensor  # of each output's network part: 0 if it did not help
    output_std: Tensor
    error: Tensor  # on rows that a member never saw
    jumps: Tensor  # some of those errors, as multiples of it

    def __init__(
        self,
        inputs: int,
        outputs: int,
        members: int,
        bends: bool,
        sharp: bool = False,
        exogenous: Sequence[int] = (),
        outside: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.members, self.net = members, MLP(inputs, outputs, _NETWORK, members)
        self._bends, self._sharp = bends, sharp
        shapes = {"known": (2, inputs), "linear": (members, inputs + 1, outputs)}
        shapes |= dict.fromkeys(("input_mean", "input_std"), (1, inputs))
        shapes |= dict.fromkeys(("network_weight", "output_std", "error"), (1, outputs))
        self._exogenous, self._outside = list(exogenous), list(outside)
        shapes |= {"jumps": (_JUMPS, len(exogenous))} if exogenous else {}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))
        products = outputs * PRODUCTS * bends
        self.register_buffer("factors", torch.zeros(2, inputs, products), bends)
        self.register_buffer("product_weights", torch.zeros(members, products, outputs), bends)

    def forward(self, inputs: Tensor, noise: float = 1.0) -> Tensor:
        """The rows are shared out among the members in equal runs, so their number must divide."""
        x = ((inputs - self.input_mean) / self.input_std).unflatten(0, (self.members, -1))
        if self._bends:
            edge = x.clamp(*self.known)
            inner = (2 * edge - x).clamp(*self.known)
            at_edge, inside = self.net.forward(torch.cat([edge, inner], 1), frozen=True).chunk(2, 1)
            rest = self._products(x).addcmul(self.network_weight, inside.lerp(at_edge, 2))
        else:
            with torch.no_grad():
                rest = self.network_weight * self.net.forward(x.clamp(*self.known))
        if noise:
            draws = torch.randn(rest.shape, device=x.device)
            if self._exogenous:
                draws[..., self._exogenous] = self.jumps[torch.randint(_JUMPS, rest.shape[:2])]
            rest = rest.addcmul(self.error, draws, value=noise)
        return torch.baddbmm(rest + self.linear[:, -1:], x, self.linear[:, :-1]).flatten(0, 1)

    @torch.no_grad()
    def by_each_member(self, inputs: Tensor) -> Tensor:
        """[members, rows, outputs], without noise."""
        guesses = self.forward(inputs.repeat(self.members, 1), noise=0)
        return guesses.unflatten(0, (self.members, -1))

    @property
    def relative_error(self) -> Tensor:
        return (self.error / self.output_std)[0]

    @torch.no_grad()
    def curvature(self, inputs: Tensor, scale: Tensor) -> Tensor:
        """For each input, the most that an output's gradient along it varies over these rows, as a
        share of that output's `scale`."""
        x = (inputs - self.input_mean) / self.input_std
        gradients = [
            (self.net.forward(x + step) - self.net.forward(x - step)).mean(0) / (2 * _NUDGE)
            for step in _NUDGE * torch.eye(x.shape[1], device=x.device)
        ]
        return (torch.stack(gradients).std(1) * self.network_weight / scale).amax(1)

    def fit(
        self, inputs: Tensor, outputs: Tensor, updates: int, blocks: Tensor | None = None
    ) -> None:
        """Rows with the same number in `blocks` are drawn or held out together. A held-out row
        whose neighbours were learned would flatter the error."""
        some = torch.randperm(len(inputs))[:_MAX_ROWS]
        inputs, outputs = inputs[some], outputs[some]
        self.input_mean[:], self.input_std[:] = inputs.mean(0), std_of(inputs)
        x = (inputs - self.input_mean) / self.input_std
        self.output_std[:] = std_of(outputs)
        self.known[:] = torch.stack(x.aminmax(dim=0))
        bags, held_out = bootstrap(x, self.members, None if blocks is None else blocks[some])
        self.linear[:] = ridge(x[bags], outputs[bags])
        if self._bends:
            self._fit_products(x, outputs, bags, held_out)
        if self._exogenous:
            self._fit_forecasts(x, outputs, bags)
        left_over = outputs - x @ self.linear[:, :-1] - self.linear[:, -1:] - self._products(x)
        size = left_over[held_out].square().mean(0).sqrt().clamp(min=1e-12)
        self._fit_networks(x, left_over / size, bags, updates)
        with torch.no_grad():
            guess, truth = self.net.forward(x)[held_out] * size, left_over[held_out]
        helps = ((guess * truth).sum(0) / guess.square().sum(0).clamp(min=1e-30)).clamp(0, 1)
        helps[self._exogenous] = 0
        self.network_weight[:] = helps * size
        self.error[:] = (truth - helps * guess).square().mean(0).sqrt()
        if self._exogenous:
            misses = (truth - helps * guess) / self.error.clamp(min=1e-30)
            self.jumps[:] = misses[torch.randint(len(misses), (_JUMPS,))][:, self._exogenous]

    def _fit_products(self, x: Tensor, outputs: Tensor, bags: Tensor, held_out: Tensor) -> None:
        """An output that has any gets its linear part anew."""
        self.factors[:] = choose_products(x, outputs, held_out)
        self.product_weights.zero_()
        products = (x @ self.factors).prod(0)
        for output, own in enumerate(torch.arange(products.shape[1]).split(PRODUCTS)):
            if products[:, own].any():
                weights = ridge(
                    torch.cat([products[:, own], x], 1)[bags], outputs[bags, output, None]
                )
                self.product_weights[:, own, output] = weights[:, :PRODUCTS, 0]
                self.linear[..., output] = weights[:, PRODUCTS:, 0]

    def _fit_forecasts(self, x: Tensor, outputs: Tensor, bags: Tensor) -> None:
        """Linear, and blind to the machine. A forecast feeds on itself for hundreds of steps, and
        with products or the room's warmth among its inputs, the sun would come to shine all day."""
        outside = torch.zeros_like(x)
        outside[:, self._outside] = x[:, self._outside]
        weights = ridge(outside[bags], outputs[:, self._exogenous][bags])
        self.linear[..., self._exogenous], self.product_weights[..., self._exogenous] = weights, 0

    def _products(self, x: Tensor) -> Tensor:
        return ((x @ self.factors[0]) * (x @ self.factors[1])) @ self.product_weights

    def _fit_networks(self, x: Tensor, targets: Tensor, bags: Tensor, updates: int) -> None:
        # From new weights: the old ones have seen the rows that are now held out.
        fresh = MLP(x.shape[1], targets.shape[2], _NETWORK, self.members)
        self.net.load_state_dict(fresh.state_dict())
        is_sharp = self._sharp and len(x) >= _SHARP_ROWS
        kind, decay = ("soap", 0.0) if is_sharp else ("adam", _WEIGHT_DECAY)
        batch = _SHARP_BATCH if is_sharp else BATCH
        optimizer = Optimizer("dynamics", self.net.parameters(), LEARNING_RATE, kind, decay=decay)
        member = torch.arange(self.members, device=x.device).unsqueeze(1)
        for update in range(updates):
            rows = bags[:, torch.randint(len(x), (batch,), device=x.device)]
            loss = functional.smooth_l1_loss(self.net.forward(x[rows]), targets[member, rows])
            optimizer.minimise(loss, cosine_decay(update / updates))
