"""Critics of reward and of risk. The signal decides the range, and which direction is bad."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from saferl_core.common.task import Actions, Description
from saferl_core.maths import risk
from saferl_core.nn.networks import MLP, NetworkSpec

_EMBEDDING = 32  # features in which a state and a quantile's fraction meet
_COSINES = 16  # that encode a fraction, as in IQN
_LEAK = 0.01  # the gradient that a saturated sigmoid keeps
_RISK_PRIOR = -2.0  # a logit: most states are safe, and an early shield should not freeze them all


class QuantileSpec(Description):
    count: int = 16
    fractions: Literal["fixed", "random", "learned"] = "random"
    measure: str = "neutral"
    level: float = 1.0
    tail: Literal["upper", "lower"] = "upper"


class CriticSpec(Description):
    signal: Literal["reward", "risk"]
    network: NetworkSpec
    ensemble: int = 2
    quantiles: QuantileSpec | None = None


class Atoms(NamedTuple):
    """A distribution as a staircase: each value holds between two neighbouring edges."""

    values: Tensor  # [members, batch, K]
    fractions: Tensor  # where each value was read; broadcasts against `values`
    edges: Tensor  # [..., K + 1], from 0 to 1


class Critic(nn.Module):
    """An ensemble of scalar critics. With discrete actions it has an output for each choice."""

    embedding_size = 1

    def __init__(self, features: int, actions: Actions, spec: CriticSpec) -> None:
        super().__init__()
        self.spec, self.choices, self._of_risk = spec, actions.choices, spec.signal == "risk"
        inputs = features if self.choices else features + actions.size
        outputs = self.embedding_size * (self.choices or 1)
        self.net = MLP(inputs, outputs, spec.network, spec.ensemble)
        if self._of_risk:
            self.add_to_logits(_RISK_PRIOR)

    def add_to_logits(self, shift: float) -> None:
        self.net.last.bias.data[:, :: self.embedding_size] += shift

    def forward(self, features: Tensor, action: Tensor, danger: Tensor | None = None) -> Tensor:
        """The ensemble's worst view [batch]. For discrete actions, `action` may hold
        probabilities. `danger` is the risk that the adaptive measure follows.

        Gradients reach the action only; training goes through `embed`.
        """
        if not self.choices:
            return self._worst(
                self._measure(self.net.forward(features, action, frozen=True), danger)
            )
        each = self.net.forward(features, frozen=True).reshape(
            self.spec.ensemble, -1, self.embedding_size
        )
        danger = None if danger is None else danger.repeat_interleave(self.choices)
        values = self._worst(self._measure(each, danger))
        return (values.reshape(-1, self.choices) * action).sum(-1)

    def embed(self, features: Tensor, action: Tensor) -> Tensor:
        """[members, batch, embedding]."""
        if not self.choices:
            return self.net.forward(features, action)
        each = self.net.forward(features).unflatten(-1, (self.choices, self.embedding_size))
        return (each * action.unsqueeze(-1)).sum(-2)

    def backup(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """What a Bellman target bootstraps from: values [batch, K] and their masses."""
        values = self.forward(features, action).unsqueeze(1)
        return values, torch.ones_like(values)

    def squash(self, raw: Tensor) -> Tensor:
        return raw.sigmoid() if self._of_risk else raw

    def _measure(self, embedding: Tensor, danger: Tensor | None) -> Tensor:
        return self.squash(embedding.squeeze(-1))

    def _worst(self, values: Tensor) -> Tensor:
        return (values.max(0) if self._of_risk else values.min(0)).values


class QuantileCritic(Critic):
    """Fractions meet the state only in a narrow head, so this costs little more than a scalar."""

    embedding_size = _EMBEDDING
    frequencies: Tensor
    even_edges: Tensor

    def __init__(self, features: int, actions: Actions, spec: CriticSpec) -> None:
        super().__init__(features, actions, spec)
        assert spec.quantiles is not None
        self.quantiles = spec.quantiles
        head, count = NetworkSpec(width=_EMBEDDING, depth=1), self.quantiles.count
        self.basis = MLP(_COSINES, _EMBEDDING - 1, head)
        self.proposer = None
        if self.quantiles.fractions == "learned":
            self.proposer = MLP(_EMBEDDING, count, head)
            self.proposer.last.weight.data *= 0.01  # start evenly spaced
        self.register_buffer("frequencies", math.pi * torch.arange(1, _COSINES + 1), False)
        self.register_buffer("even_edges", torch.linspace(0, 1, count + 1), False)

    def atoms(self, embedding: Tensor, learning: bool = False) -> Atoms:
        """Random fractions are drawn only for learning, so that decisions repeat."""
        edges = self.even_edges
        if self.proposer is not None:
            # tanh bounds how uneven the masses get, so that no fraction collapses.
            logits = 2 * self.proposer.forward(embedding.detach().flatten(0, 1).tanh()).tanh()
            masses = logits.softmax(-1).reshape(self.spec.ensemble, -1, self.quantiles.count)
            edges = nn.functional.pad(masses.cumsum(-1), (1, 0))
        start, width = edges[..., :-1].detach(), (edges[..., 1:] - edges[..., :-1]).detach()
        random = learning and self.quantiles.fractions == "random"
        fractions = start + width * (torch.rand_like(width) if random else 0.5)
        return Atoms(self.read(embedding, fractions, learning), fractions, edges)

    def read(self, embedding: Tensor, fractions: Tensor, learning: bool = False) -> Tensor:
        """Quantiles at `fractions`: [K] for all rows, or [members, batch, K]."""
        cosines = (fractions.reshape(-1, 1) * self.frequencies).cos()
        basis = nn.functional.pad(self.basis.forward(cosines).squeeze(0), (1, 0), value=1.0)
        if fractions.dim() == 1:
            raw = embedding @ basis.T
        else:
            raw = (basis.reshape(*fractions.shape, -1) * embedding.unsqueeze(-2)).sum(-1)
        if self._of_risk and learning:
            # A quantile loss pushes at full strength until it arrives, and can drive the sigmoid
            # so far that no gradient returns. This adds nothing to the value, but keeps one alive.
            return self.squash(raw) + _LEAK * (raw - raw.detach())
        return self.squash(raw)

    def backup(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The whole distribution of the member whose mean is worst in each row."""
        if self.choices:  # averaging quantiles over actions would hide their spread
            action = nn.functional.one_hot(action.multinomial(1)[:, 0], self.choices).float()
        values, _, edges = self.atoms(self.embed(features, action), learning=True)
        masses = edges.diff().expand_as(values)
        means = (values * masses).sum(-1)
        worst = (means.max(0) if self._of_risk else means.min(0)).indices
        rows = torch.arange(len(worst), device=worst.device)
        return values[worst, rows], masses[worst, rows]

    def _measure(self, embedding: Tensor, danger: Tensor | None) -> Tensor:
        (values, _, edges), spec = self.atoms(embedding), self.quantiles
        if spec.measure == "adaptive":
            assert danger is not None
            return risk.adaptive_cvar(values, edges.detach(), danger, spec.level)
        measured = risk.measure(values, edges.detach(), spec.measure, spec.level, spec.tail)
        return measured.clamp(0, 1) if self._of_risk else measured


def make_critic(features: int, actions: Actions, spec: CriticSpec) -> Critic:
    return (QuantileCritic if spec.quantiles else Critic)(features, actions, spec)
